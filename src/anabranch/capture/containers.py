"""Indexing, `in`, and changes in place, where Python's containers meet symbolic tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from anabranch import arrays
from anabranch.arrays.open_shapes import OpenShape, with_real_sizes
from anabranch.capture.activity import Refusal, about_to_change, is_older_than_region, is_symbolic
from anabranch.capture.branches import and_, either, not_
from anabranch.capture.iterables import stacked
from anabranch.capture.state import ARRAY_WRITE, RESIZED, Frame, cells_of, is_opaque
from anabranch.ir.types import BOOL, INT64
from anabranch.support import tree
from anabranch.tracing.operators import Operators
from anabranch.tracing.scopes import context
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness

_NUMBERS = (int, float, np.number, np.bool_, Operators)


def holds_symbolic(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list):
        return isinstance(value, OpenShape) or any(map(holds_symbolic, value))
    return is_symbolic(value)


class _Items:
    """Stands for a container in one subscript."""

    __slots__ = ("container",)

    def __init__(self, container: Any) -> None:
        self.container = container

    def __getitem__(self, index: Any) -> Any:
        container = self.container
        if not holds_symbolic(index):
            return container[index]
        if isinstance(container, np.ndarray):
            return to_tensor(container)[index]
        is_lookup = is_symbolic(index) and index.ndim == 0 and not isinstance(container, dict)
        row_at = stacked(container) if is_lookup else None
        if row_at is None:
            raise Refusal(
                f"this Python {type(container).__name__} cannot be indexed by a tensor: that takes"
                " a list or tuple whose items have one structure, dtype and shape. Choose with"
                " `match`, or among functions with ab.switch_case."
            )
        return row_at(arrays.astype(index, INT64) if index.dtype == BOOL else index)


class _AssignableItems(_Items):
    def __getitem__(self, index: Any) -> Any:
        """The first half of `x[i] += v`."""
        self._check(index)
        return overwritten(self.container[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._check(index)
        if isinstance(self.container, np.ndarray) and holds_symbolic(value):
            raise Refusal(ARRAY_WRITE)
        self.container[index] = value

    def __delitem__(self, index: Any) -> None:
        self._check(index)
        del self.container[index]

    def _check(self, index: Any) -> None:
        overwritten(self.container)
        if isinstance(self.container, Tensor) or holds_symbolic(index):
            raise Refusal(
                "compiled code cannot assign to `x[i]` where x or i is a tensor. Tensors are"
                " immutable: write `x = x.at[i].set(v)`, or `x = x.at[i].add(v)` for `+=`."
            )


def indexable(container: Any) -> Any:
    is_python = isinstance(container, np.ndarray | list | tuple | dict | range)
    return _Items(container) if is_python else container


def assignable(container: Any) -> Any:
    if context.scope is None:
        return container
    if isinstance(container, np.ndarray | list | dict | Tensor):
        return _AssignableItems(container)
    if is_opaque(type(container)) and not isinstance(container, Operators):
        reason = (
            f"a compiled loop or branch cannot change the items of this {type(container).__name__}."
            " Use a list or a dict, or a tensor and `x = x.at[i].set(v)`."
        )
        about_to_change(container, reason)
    return container


def overwritten(value: Any) -> Any:
    """`value`, which is about to be changed in place if it is a NumPy array."""
    for item in value if isinstance(value, tuple) else [value]:
        if isinstance(item, np.ndarray):
            about_to_change(item, ARRAY_WRITE)
    return value


class Attributes:
    """Stands for `x` in `x.name += v`."""

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "target", target)

    def __getattribute__(self, name: str) -> Any:
        return overwritten(getattr(object.__getattribute__(self, "target"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "target"), name, value)


_ARITHMETIC = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv"},
    **{"Mod": "mod", "Pow": "pow", "MatMult": "matmul", "LShift": "lshift", "RShift": "rshift"},
    **{"BitAnd": "and", "BitOr": "or", "BitXor": "xor"},
}


def augment(current: Any, value: Any, op: str, is_unshared: bool) -> Any:
    """`name += value`. An array that only this name holds may be replaced by a tensor."""
    name = _ARITHMETIC[op]
    if isinstance(current, np.ndarray) and context.scope:
        is_own = is_unshared and current.base is None
        if is_own and (isinstance(value, Operators) or is_older_than_region(current)):
            if not isinstance(value, Operators):
                return getattr(operator, f"__i{name}__")(current.copy(), value)
            result = getattr(operator, f"__{name}__")(to_tensor(current), value)
            if np.can_cast(result.dtype, current.dtype, "same_kind"):
                return arrays.astype(result, current.dtype)
        if is_symbolic(value):
            raise Refusal(ARRAY_WRITE)
        overwritten(current)
    elif isinstance(current, list):
        about_to_change(current, RESIZED.format("this list"), undoable=True)
    return getattr(operator, f"__i{name}__")(current, value)


def unread(updated: Any, name: str) -> Any:
    """The result of `name += value`, which nothing reads by that name."""
    if isinstance(updated, Tensor) and updated.ndim and context.scope:
        raise Refusal(
            f"this changes `{name}` alone, and nothing reads that afterwards: a tensor is never"
            " changed in place. Return the new value, or write `x = x.at[i].set(v)`."
        )
    return updated


def assign(mention: Any, value: Any) -> Any:
    """`name := value`, from inside a lambda. `mention` is `lambda: name`."""
    for _, cell in cells_of(mention):
        cell.cell_contents = value
    for name in mention.__code__.co_names:
        mention.__globals__[name] = value
    return value


def is_among(item: Any, candidates: Iterable[Any]) -> Any:
    tests = [item == each for each in candidates if isinstance(each, _NUMBERS)]
    if any(
        np.ndim(test) if isinstance(test, np.ndarray) else to_tensor(test).ndim for test in tests
    ):
        raise Refusal("`in` compares scalars here. For arrays, use ab.any and ab.all with ==.")
    return with_weakness(to_tensor(either(tests)), True) if tests else False


def _contains(item: Any, container: Any) -> Any:
    if item is not None:
        container = with_real_sizes(container)
    if is_symbolic(container) or (is_symbolic(item) and isinstance(container, np.ndarray)):
        return with_weakness(arrays.any(to_tensor(container) == item), True)
    if is_symbolic(item) and isinstance(container, range):
        first, last = sorted((container[0], container[-1])) if container else (1, 0)
        is_a_step = (item - first) % abs(container.step) == 0
        return with_weakness((first <= item) & (item <= last) & is_a_step, True)
    if isinstance(item, _NUMBERS) and (is_symbolic(item) or holds_symbolic(container)):
        return is_among(item, container)
    if isinstance(item, OpenShape):
        tests = [item == each for each in container]
        unknown = [test for test in tests if not isinstance(test, bool)]
        return any(test is True for test in tests) or (either(unknown) if unknown else False)
    if any(map(is_symbolic, tree.leaves(item))):
        raise Refusal("`in` cannot look for a structure that holds tensors. Compare with ==.")
    return item in container


def _is(first: Any, second: Any) -> bool:
    for one, other in (first, second), (second, first):
        if isinstance(other, int) and is_symbolic(one):
            raise Refusal("`is` cannot compare a tensor with a number or a bool. Use ==.")
    return first is second


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le},
    **{"Gt": operator.gt, "GtE": operator.ge, "Is": _is, "In": _contains},
    "IsNot": lambda first, second: not _is(first, second),
    "NotIn": lambda item, container: not_(_contains(item, container)),
}


def compare(frame: Frame | None, left: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    """`left op right op ...`. Each operand is evaluated once, and only if all before it held."""
    (op, operand), *rest = links
    right = operand()
    holds = _COMPARISONS[op](left, right)
    if not rest:
        return holds
    return and_(frame, holds, lambda: compare(frame, right, *rest), *(each for _, each in rest))
