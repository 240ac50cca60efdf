"""The short way into native code, for a call that is like an earlier one.

The first call's arguments are turned into nested closures, which check a later call's containers
and collect its leaves. The leaves themselves are checked by the native entry.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from anabranch.api.keys import Identity, static_key
from anabranch.arrays.variables import Variable
from anabranch.support import tree
from anabranch.tracing.cells import Exclusive, contents_of, store_all

if TYPE_CHECKING:
    from anabranch.api.computation import Computation

# Adds an argument's leaves to a list, and says whether it is like the one it was made for.
Matcher = Callable[[Any, list[Any]], bool]


def _take_leaf(item: Any, leaves: list[Any]) -> bool:
    leaves.append(item)
    return True


def _same_object(example: Any) -> Matcher:
    expected = Identity(example).item
    return lambda item, _: item is expected() is not None


def _same_value(example: Any) -> Matcher:
    kind, key, hashed = type(example), static_key(example), hash(example)

    def match(item: Any, _: list[Any]) -> bool:
        try:
            is_alike = type(item) is kind and hash(item) == hashed
        except TypeError:
            return False
        return is_alike and (item is example or static_key(item) == key)

    return match


def _sequence(kind: type, parts: Sequence[Matcher]) -> Matcher:
    count, is_flat = len(parts), all(part is _take_leaf for part in parts)

    def match(item: Any, leaves: list[Any]) -> bool:
        if type(item) is not kind or len(item) != count:  # type: ignore[arg-type]
            return False
        if is_flat:
            leaves += item  # type: ignore[arg-type]
            return True
        for part, child in zip(parts, item):  # type: ignore[call-overload]  # noqa: B905, SIM110
            if not part(child, leaves):
                return False
        return True

    return match


def _matcher(example: Any, structure: tree.Structure) -> Matcher:
    kind = structure.kind
    if kind == "leaf":
        return _same_object(example) if isinstance(example, Variable) else _take_leaf
    if kind == "static":
        return _same_value(example)
    if issubclass(kind, tuple | list):
        return _sequence(kind, list(map(_matcher, example, structure.children)))
    children, detail = tree.split(example)
    inside = _sequence(list, list(map(_matcher, children, structure.children)))
    if kind is dict and all(type(key) is str for key in example):
        written, order = tuple(example), detail.order
        return lambda item, leaves: (
            type(item) is dict
            and tuple(item) == written
            and inside([item[key] for key in order], leaves)
        )
    written = static_key(getattr(detail, "written", None))

    def match(item: Any, leaves: list[Any]) -> bool:
        if type(item) is not kind:
            return False
        children, found = tree.split(item)
        is_alike = found == detail and static_key(getattr(found, "written", None)) == written
        return is_alike and inside(list(children), leaves)

    return match


def _builder(structure: tree.Structure) -> Callable[[Iterator[Any]], Any]:
    kind, detail, children = structure
    if kind == "leaf":
        return next
    if kind == "static":
        return lambda _: detail
    parts = list(map(_builder, children))
    if kind is tuple or kind is list:
        return lambda items: kind([part(items) for part in parts])
    return lambda items: tree.join(kind, detail, [part(items) for part in parts])


def repeater(
    computation: Computation,
    args: Sequence[Any],
    static: Container[int],
    has_instance: bool,
    weak: Sequence[bool | None],
) -> Callable[..., Any]:
    """A callable that runs `computation`, or returns NotImplemented for arguments unlike `args`.

    Where there is nothing to take apart or put together, it is the native entry itself.
    """
    reads, writes = computation._program.reads, computation._program.writes
    result, own = computation._result, len(computation._weak_results)
    parts = [_same_object(args[0])] if has_instance else []
    parts += [
        _same_value(arg) if at in static else _matcher(arg, tree.flatten(arg)[1])
        for at, arg in enumerate(args)
        if at or not has_instance
    ]
    is_direct = all(part is _take_leaf for part in parts) and not reads and not writes
    is_direct &= result in (tree.LEAF, tree.Structure(tuple, None, (tree.LEAF,) * own))
    entry = computation._native().entry(
        [*weak, *[False] * len(reads)],
        [*computation._weak_results, *[False] * len(writes)],
        bare=is_direct and result == tree.LEAF,
    )
    if is_direct:
        return entry
    match, build, exclusive = _sequence(tuple, parts), _builder(result), Exclusive(writes)

    def run(leaves: list[Any]) -> Any:
        if reads:
            leaves += contents_of(reads)
        results = entry(*leaves)
        if results is NotImplemented:
            return results
        if writes:
            store_all(writes, [tensor._array for tensor in results[own:]])
        return build(iter(results))

    def repeat(*args: Any) -> Any:
        leaves: list[Any] = []
        if not match(args, leaves):
            return NotImplemented
        if not writes:
            return run(leaves)
        with exclusive:
            return run(leaves)

    return repeat
