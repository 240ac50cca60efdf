"""The short way into native code, for a call that is like an earlier one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from anabranch.ops import tree
from anabranch.ops.tensor import constant_value

if TYPE_CHECKING:
    from anabranch.frontend.computation import Computation


def repeater(
    computation: Computation,
    args: Sequence[Any],
    fixed: dict[int, Any],
    weak: Sequence[bool | None],
) -> Callable[..., Any]:
    """A callable that runs `computation`, or returns NotImplemented for arguments unlike `args`.

    The arguments at the positions in `fixed` must be the very same objects. Where there is nothing
    to take apart or put together, it is the native entry itself.
    """
    reads, writes = computation._program.reads, computation._program.writes
    result, own, arity = computation._result, len(computation._weak_results), len(args)
    structure = tree.flatten([arg for at, arg in enumerate(args) if at not in fixed])[1]
    orders = tree.written_orders(structure)
    is_flat = not fixed and all(child == tree.LEAF for child in structure.children)
    is_direct = is_flat and not reads and not writes
    is_direct &= result in (tree.LEAF, tree.Structure(tuple, None, (tree.LEAF,) * own))
    entry = computation._native().entry(
        [*weak, *[False] * len(reads)],
        [*computation._weak_results, *[False] * len(writes)],
        bare=is_direct and result == tree.LEAF,
    )
    if is_direct:
        return entry

    def repeat(*args: Any) -> Any:
        leaves: Sequence[Any] = args
        if len(args) != arity or any(args[at] is not value for at, value in fixed.items()):
            return NotImplemented
        if not is_flat:
            leaves, found = tree.flatten([arg for at, arg in enumerate(args) if at not in fixed])
            if found != structure or tree.written_orders(found) != orders:
                return NotImplemented
        results = entry(*leaves, *[cell.content.constant for cell in reads])
        if results is NotImplemented:
            return results
        for cell, tensor in zip(writes, results[own:], strict=True):
            cell.content = constant_value(tensor._array)
        return tree.unflatten(result, results)

    return repeat
