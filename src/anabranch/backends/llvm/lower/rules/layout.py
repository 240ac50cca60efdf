"""Primitives that make or rearrange shapes. Nearly all are views."""

from typing import Any

from anabranch.analysis.cost import guessed_count
from anabranch.backends.llvm.emit.emitter import I64, Index
from anabranch.backends.llvm.lower import views
from anabranch.backends.llvm.lower.expressions import (
    UNIT,
    Array,
    Concat,
    Expression,
    Ramp,
    Shape,
    count,
    is_interleaved,
    is_one,
)
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import is_free_to_repeat, rule
from anabranch.backends.llvm.lower.rules.shapes import agreed_size, viewed, with_known_cuts
from anabranch.ir.graph import Node
from anabranch.ir.primitive import BAD_RESHAPE, BAD_SLICE, SIZE_MISMATCH
from anabranch.ir.types import INT64
from anabranch.primitives import layout

_FEW_REPEATS, _MANY_REPEATS, _LARGE = 4, 8, 4096


def requested_shape(frame: Frame, sizes: Any) -> Shape:
    """Size operands. A negative number stays a register, for the check that will refuse it."""
    indices = map(frame.index, sizes)
    return tuple(frame.f.const(I64, n) if isinstance(n, int) and n < 0 else n for n in indices)


@rule(layout.size)
def lower_size(frame: Frame, node: Node) -> Any:
    return frame.f.value(I64, frame.shape(node.inputs[0])[node.attrs["axis"]])


@rule(layout.iota)
def lower_iota(frame: Frame, node: Node) -> Any:
    shape = requested_shape(frame, node.inputs)
    frame.code.checked_count(shape)
    return Ramp(INT64, shape, 0, (UNIT,))


@rule(layout.broadcast)
def lower_broadcast(frame: Frame, node: Node) -> Any:
    x, shape = node.inputs[0], requested_shape(frame, node.inputs[1:])
    frame.code.checked_count(shape)
    added = len(shape) - x.tensor_type.rank
    walks: list[views.Walk] = [(None, 1)] * added
    wanted = node.outputs[0].tensor_type.shape[added:]
    for axis, (old, new) in enumerate(zip(frame.shape(x), shape[added:], strict=True)):
        if is_one(old):
            walks.append((None, 1))
        elif x.tensor_type.shape[axis] == wanted[axis]:
            walks.append((axis, 1))
        else:
            frame.code.require((old == new) | (old == 1), SIZE_MISMATCH, old, new)
            walks.append((axis, 1 if isinstance(old, int) else frame.f.cast(old != 1, I64)))
    source = frame.expression(x)
    repeats = guessed_count(shape) // max(guessed_count(source.shape), 1)
    if repeats >= _FEW_REPEATS and is_interleaved(source):
        return views.view(frame.planar_copy(source), shape, walks)
    if repeats > 1 and not is_free_to_repeat(source):
        frame.array(x)
    elif repeats >= _FEW_REPEATS and x in frame.handles and _is_better_copied(frame, source):
        frame.bind(x, frame.copy(source))
        frame.flush()
    return viewed(frame, x, lambda source: views.view(source, shape, walks))


def _is_better_copied(frame: Frame, source: Expression) -> bool:
    """Whether vectors cannot load it, or it would keep a large array from being overwritten."""
    if not isinstance(source, Array) or not source.shape:
        return False
    is_strided = source.strides[-1].known not in (0, 1, None)
    if is_strided and guessed_count(source.shape[-1:]) > _FEW_REPEATS:
        return True
    if source.storage not in frame.owns:
        return False
    others = (frame.handles[key] for key in frame.readers[source.storage])
    most = max(guessed_count(other.shape) for other in others if isinstance(other, Expression))
    return most >= max(_LARGE, _MANY_REPEATS * guessed_count(source.shape))


@rule(layout.reshape)
def lower_reshape(frame: Frame, node: Node) -> Any:
    x, shape = node.inputs[0], requested_shape(frame, node.inputs[1:])
    old, new = ([size for size in v.tensor_type.shape if size != 1] for v in (x, node.outputs[0]))
    if old == new:  # only axes of size 1 come or go
        kept = iter(size for size in frame.shape(x) if not is_one(size))
        shape = tuple(1 if is_one(size) else next(kept) for size in shape)
    else:
        total = frame.code.checked_count(shape)
        frame.code.require_equal(count(frame.shape(x)), total, BAD_RESHAPE)
    if node.outputs[0] in frame.analysis.contractions.unfolded:
        return frame.expression(x)  # its one reader, a matrix product, takes it as it is
    return viewed(frame, x, lambda source: views.reshaped(source, shape))


@rule(layout.transpose)
def lower_transpose(frame: Frame, node: Node) -> Any:
    return viewed(frame, node.inputs[0], lambda x: views.transposed(x, node.attrs["axes"]))


@rule(layout.concat)
def lower_concat(frame: Frame, node: Node) -> Any:
    axis, type_ = node.attrs["axis"], node.outputs[0].tensor_type
    lengths = [frame.shape(part)[axis] for part in node.inputs]
    total: Index = 0
    for length in lengths:
        total = total + length
        frame.code.checked_count((total,))
    shape = tuple(
        total if at == axis else agreed_size(frame, *((part, at) for part in node.inputs))
        for at in range(type_.rank)
    )
    parts = [with_known_cuts(frame, part) for part in node.inputs]
    if isinstance(total, int) and total:
        kept = tuple(part for part, length in zip(parts, lengths, strict=True) if length)
        if len(kept) == 1:
            return views.box(kept[0], [0] * len(shape), shape)
        return Concat.of(shape, axis, kept)
    result, start = frame.allocate(type_.dtype, shape), [0] * type_.rank
    for part in parts:
        frame.store(views.box(result, start, part.shape), part)
        frame.flush()
        start[axis] += part.shape[axis]  # type: ignore[call-overload]
    return result


@rule(layout.windows)
def lower_windows(frame: Frame, node: Node) -> Any:
    x, f = node.inputs[0], frame.f
    axis, width, stride, dilation = map(node.attrs.get, ("axis", "width", "stride", "dilation"))
    assert axis is not None and width and stride and dilation
    old, (windows,) = frame.shape(x), requested_shape(frame, node.inputs[1:])
    shape = (*old[:axis], windows, width, *old[axis + 1 :])
    frame.code.checked_count(shape)
    frame.code.checked_count((windows, stride, width * dilation))
    span = (windows - 1) * stride + (width - 1) * dilation + 1
    fits = (f.value(I64, windows) == 0) | (f.value(I64, span) <= old[axis])
    frame.code.require(fits, BAD_SLICE, span, 0, old[axis])
    walks: list[views.Walk] = [(at, 1) for at in range(len(old))]
    walks[axis : axis + 1] = [(axis, stride), (axis, dilation)]
    if stride < width and not is_free_to_repeat(frame.expression(x)):
        frame.array(x)
    return viewed(frame, x, lambda source: views.view(source, shape, walks))
