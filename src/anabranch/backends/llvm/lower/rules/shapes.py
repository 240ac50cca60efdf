"""Run-time checks of the sizes that the type rules could not compare."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from anabranch.backends.llvm.emit.emitter import Index
from anabranch.backends.llvm.lower.expressions import Expression, has_unknown_cuts
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.views import NeedsMemory
from anabranch.ir.graph import Value

T = TypeVar("T")


def agreed_size(frame: Frame, *axes: tuple[Value, int]) -> Index:
    """The size of several tensors' axes, which must be equal: a number if any of them is one."""
    by_extent = {value.tensor_type.shape[axis]: frame.shape(value)[axis] for value, axis in axes}
    first, *others = sorted(by_extent.values(), key=lambda size: not isinstance(size, int))
    for other in others:
        frame.code.require_equal(first, other)
    return first


def agreed_shape(frame: Frame, values: Sequence[Value]) -> tuple[Index, ...]:
    rank = values[0].tensor_type.rank if values else 0
    return tuple(agreed_size(frame, *((value, axis) for value in values)) for axis in range(rank))


def with_known_cuts(frame: Frame, value: Value) -> Expression:
    source = frame.expression(value)
    return frame.array(value) if has_unknown_cuts(source) else source


def viewed(frame: Frame, value: Value, make_view: Callable[[Expression], T]) -> T:
    try:
        return make_view(frame.expression(value))
    except NeedsMemory:
        return make_view(frame.array(value, dense=True))
