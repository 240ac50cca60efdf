"""Primitives that read and write at computed positions. Each checks its bounds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import BAD_INDEX, BAD_SLICE, Failure, Primitive, always
from anabranch.ir.types import (
    ALL_DTYPES,
    COMPLEXES,
    INDEX,
    INT64,
    NUMBERS,
    TensorType,
    common_shape,
)
from anabranch.primitives import elementwise, layout
from anabranch.primitives.derivatives import (
    CONSTANT,
    FIRST,
    FIRST_TWO,
    Addition,
    Blank,
    Linear,
    Tangent,
    by_attribute,
    repeat,
    shape_of,
    where,
)
from anabranch.primitives.rules import (
    common_dtype,
    concrete_shape,
    expect_indices,
    result_rank,
    shape_from,
)
from anabranch.tracing.scopes import bind, context, unwrap, wrap
from anabranch.tracing.shapes import slice_of_entries
from anabranch.tracing.tensor import known_value

Array = np.ndarray[Any, Any]
_SUMMABLE = (*NUMBERS, *COMPLEXES)
_EXACT_IN_FLOAT32 = 2**24
_FEW_ADDITIONS = 8
_COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def _checked(index: Array, size: int, wrap: bool) -> Array:
    outside = (index < (-size if wrap else 0)) | (index >= size)
    if outside.any():
        raise BAD_INDEX(int(np.asarray(index)[outside].flat[0]), size)
    return np.where(index < 0, index + size, index)


def _checked_index_type(index: Value, size: Value, **_: bool) -> TensorType:
    expect_indices([index, size])
    return INDEX


# The position that `index` means on an axis of `size`. With `wrap`, negatives count from the end.
# One that is `assumed` has been tested before its loop, for every trip and whatever its branch.
checked_index = Primitive(
    "checked_index",
    _checked_index_type,
    lambda index, size, *, wrap, assumed=False: _checked(index, int(size), wrap),
    derivative=CONSTANT,
    may_fail=always,
)


def _box(
    shape: Sequence[int], starts: Sequence[Any], sizes: Sequence[int], steps: Sequence[int]
) -> tuple[Any, ...]:
    box = []
    for extent, first, count, step in zip(shape, map(int, starts), sizes, steps, strict=True):
        last = first + (count - 1) * step
        if count and not (0 <= first < extent and 0 <= last < extent):
            raise BAD_SLICE(count, first, extent)
        stop = last + (1 if step > 0 else -1)
        box.append(slice(first, stop if stop >= 0 else None, step) if count else slice(0, 0))
    return (*box, ...)


def _may_leave(x: Value, starts: Sequence[Value], part: Value, steps: Sequence[int]) -> bool:
    axes = zip(x.tensor_type.shape, starts, part.tensor_type.shape, steps, strict=True)
    for extent, start, count, step in axes:
        if start.constant is None:
            return True
        if count == extent and start.constant == 0 and step == 1:
            continue
        if not isinstance(extent, int) or not isinstance(count, int):
            return True
        try:
            _box([extent], [start.constant], [count], [step])
        except Failure:
            return True
    return False


def _slice_type(x: Value, *bounds: Value, steps: tuple[int, ...]) -> TensorType:
    rank = x.tensor_type.rank
    expect_indices(bounds, 2 * rank)
    if len(steps) != rank or 0 in steps:
        raise ValueError(f"a slice of {x.type} needs {rank} nonzero steps, found {steps}")
    return TensorType(x.tensor_type.dtype, shape_from(bounds[rank:]))


def _slice(x: Array, *bounds: Array, steps: tuple[int, ...]) -> Array:
    return x[_box(x.shape, bounds[: x.ndim], concrete_shape(bounds[x.ndim :]), steps)]


def _slice_shortcut(x: Value, *bounds: Value, steps: tuple[int, ...]) -> Value | None:
    starts, shape = bounds[: len(steps)], shape_from(bounds[len(steps) :])
    if any(start.constant is None for start in starts):
        return None
    if shape == x.tensor_type.shape and set(steps) <= {1} and not any(s.constant for s in starts):
        return x
    if len(steps) == 1 and isinstance(shape[0], int):
        first = int(starts[0].constant)
        return slice_of_entries(x, range(first, first + shape[0] * steps[0], steps[0]))
    return None


def _slice_may_fail(node: Node) -> bool:
    steps = node.attrs["steps"]
    return _may_leave(node.inputs[0], node.inputs[1 : 1 + len(steps)], node.outputs[0], steps)


def _at_place(
    value: Value, primitive: Primitive, part: Any, starts: Sequence[Any], steps: tuple[int, ...]
) -> Node | None:
    """The slice or update that gives `value`, if it covers just what `part` does from `starts`."""
    node = value.node
    if node is None or node.primitive is not primitive or node.attrs["steps"] != steps:
        return None
    pairs = zip(node.inputs[1 + primitive.update :], map(unwrap, starts), strict=False)
    is_there = all(
        a is b or (a.constant is not None and a.constant == b.constant) for a, b in pairs
    )
    covered = node.inputs[1] if primitive.update else value
    return node if is_there and covered.type == unwrap(part).type else None


def is_zeros(value: Value) -> bool:
    while value.node is not None and value.node.primitive.view:
        value = value.node.inputs[0]
    return value.constant is not None and not value.constant.any()


def _last_additions(total: Value) -> tuple[list[Node], Value]:
    """A few of the additions in this region that led to it, in order, and what they went into."""
    found: list[Node] = []
    while len(found) < _FEW_ADDITIONS and (node := total.node) and total.scope is context.scope:
        if node.primitive is not update_slice or node.attrs["mode"] != "add":
            break
        found.insert(0, node)
        total = node.inputs[0]
    return found, total


def _slice_transpose(d: Any, x: Blank, *bounds: Any, steps: tuple[int, ...]) -> list[Addition]:
    starts = bounds[: len(steps)]

    def add_into(total: Any) -> Any:
        later, first = _last_additions(unwrap(total))
        cleared = _at_place(first, update_slice, d, starts, steps)
        if cleared is None or cleared.attrs["mode"] != "set" or not is_zeros(cleared.inputs[1]):
            return bind(update_slice, total, d, *starts, steps=steps, mode="add")
        # The adjoint of `x[i] = f(x[i])` is one store, and that of `x[i] += y` is none.
        before, read = cleared.inputs[0], _at_place(unwrap(d), slice_, d, starts, steps)
        total = wrap(before)
        if read is None or read.inputs[0] is not before:
            total = bind(update_slice, total, d, *starts, steps=steps, mode="set")
        for addition in later:
            total = bind(update_slice, total, *addition.inputs[1:], **addition.attrs)
        return total

    is_block = set(steps) == {1} and all(known_value(start) is not None for start in starts)
    return [Addition(add_into, (tuple(map(int, starts)), d) if is_block else None)]


# slice(x, *starts, *sizes): out[i, ...] = x[start + i * step, ...]. An empty axis starts anywhere.
slice_ = Primitive(
    "slice",
    _slice_type,
    _slice,
    _slice_shortcut,
    Linear(_slice_transpose),
    may_fail=_slice_may_fail,
    view=True,
    reads_part=True,
    moves=FIRST,
    size_count=result_rank,
)


def _update_slice_type(
    x: Value, update: Value, *starts: Value, steps: tuple[int, ...], mode: str
) -> TensorType:
    common_dtype("an update", [x, update], {"set": ALL_DTYPES, "add": _SUMMABLE}[mode])
    rank = x.tensor_type.rank
    expect_indices(starts, rank)
    if update.tensor_type.rank != rank or len(steps) != rank or 0 in steps:
        raise ValueError(f"cannot write {update.type} into {x.type} with steps {steps}")
    return x.tensor_type


def _update_slice(
    x: Array, update: Array, *starts: Array, steps: tuple[int, ...], mode: str
) -> Array:
    box = _box(x.shape, starts, update.shape, steps)
    result = x.copy()
    result[box] = update if mode == "set" else x[box] + update
    return result


def _update_slice_transpose(
    d: Any, x: Blank, update: Blank, *starts: Any, steps: tuple[int, ...], mode: str
) -> list[Any]:
    part = bind(slice_, d, *starts, *update.shape, steps=steps)
    if mode == "set":
        d = bind(update_slice, d, update.zeros(), *starts, steps=steps, mode="set")
    return [d, part]


# update_slice(x, update, *starts), where `mode` is "set" or "add".
update_slice = Primitive(
    "update_slice",
    _update_slice_type,
    _update_slice,
    derivative=Linear(_update_slice_transpose, FIRST_TWO),
    may_fail=lambda node: _may_leave(
        node.inputs[0], node.inputs[2:], node.inputs[1], node.attrs["steps"]
    ),
    update=True,
    moves=FIRST_TWO,
)


def _gather_type(x: Value, *indices: Value, wrap: bool) -> TensorType:
    if not 0 < len(indices) <= x.tensor_type.rank:
        raise ValueError(f"{len(indices)} indices for a tensor of rank {x.tensor_type.rank}")
    common_dtype("an index", indices, [INT64])
    shape = indices[0].tensor_type.shape
    for index in indices[1:]:
        shape = common_shape(shape, index.tensor_type.shape)
    return TensorType(x.tensor_type.dtype, shape + x.tensor_type.shape[len(indices) :])


def _positions(x: Array, indices: Sequence[Array], wrap: bool) -> tuple[Array, ...]:
    return tuple(_checked(index, x.shape[axis], wrap) for axis, index in enumerate(indices))


def _gather_transpose(d: Any, x: Blank, *indices: Any, wrap: bool) -> list[Addition]:
    return [Addition(lambda total: bind(scatter, total, d, *indices, mode="add", wrap=wrap))]


# gather(x, *indices) is x[indices]: int64 tensors of one shape index the leading axes.
gather = Primitive(
    "gather",
    _gather_type,
    lambda x, *indices, wrap: x[_positions(x, indices, wrap)],
    derivative=Linear(_gather_transpose),
    may_fail=always,
    reads_part=True,
    moves=FIRST,
    vectorises=False,
)


def _scatter_type(x: Value, updates: Value, *indices: Value, mode: str, wrap: bool) -> TensorType:
    if mode != "set" and mode not in _COMBINE:
        raise ValueError(f"unknown scatter mode {mode!r}")
    common_dtype("an update", [x, updates], ALL_DTYPES if mode == "set" else _SUMMABLE)
    common_shape(_gather_type(x, *indices, wrap=wrap).shape, updates.tensor_type.shape)
    return x.tensor_type


def _scatter(x: Array, updates: Array, *indices: Array, mode: str, wrap: bool) -> Array:
    positions = tuple(index.ravel() for index in _positions(x, indices, wrap))
    rows = updates.reshape(positions[0].size, *x.shape[len(indices) :])
    result = x.copy()
    if mode != "set":
        _COMBINE[mode].at(result, positions, rows)
    elif rows.size:
        # NumPy does not promise which of repeated indices wins, so only the last is written.
        flat = np.ravel_multi_index(positions, x.shape[: len(indices)])
        last = len(rows) - 1 - np.unique(flat[::-1], return_index=True)[1]
        result[tuple(index[last] for index in positions)] = rows[last]
    return result


def _scatter_transpose(
    d: Any, x: Blank, updates: Blank, *indices: Any, mode: str, wrap: bool
) -> list[Any]:
    part = bind(gather, d, *indices, wrap=wrap)
    if mode == "add":
        return [d, part]
    shape = shape_of(indices[0])
    count = math.prod(shape)
    if not isinstance(count, int) or count > 1:
        # Of repeated indices only the last counts. Writing each one's number shows which that is.
        numbers = bind(layout.iota, count)
        numbers = bind(layout.reshape, numbers, *shape, *[1] * (part.ndim - len(shape)))
        numbers = bind(layout.broadcast, numbers, *updates.shape)
        is_few = d.dtype != np.float16 and isinstance(count, int) and count <= _EXACT_IN_FLOAT32
        if d.dtype == np.float64 or is_few:
            numbers = bind(elementwise.convert, numbers, dtype=d.dtype)
            d = written = bind(scatter, d, numbers, *indices, mode="set", wrap=wrap)
        else:
            scratch = bind(layout.broadcast, 0, *x.shape)
            written = bind(scatter, scratch, numbers, *indices, mode="set", wrap=wrap)
        is_last = bind(elementwise.equal, bind(gather, written, *indices, wrap=wrap), numbers)
        part = where(is_last, part, 0)
    return [bind(scatter, d, updates.zeros(), *indices, mode="set", wrap=wrap), part]


def _scatter_extreme_jvp(
    dx: Any, du: Any, out: Any, x: Any, updates: Any, *indices: Any, mode: str, wrap: bool
) -> Any:
    """The mean of the tangents of those that tie for the result."""
    kept = bind(elementwise.equal, x, out)
    won = bind(elementwise.equal, updates, bind(gather, out, *indices, wrap=wrap))

    def sum_of_winners(old: Any, new: Any) -> Any:
        chosen = where(kept, old, 0), where(won, new, 0)
        return bind(scatter, *chosen, *indices, mode="add", wrap=wrap)

    one = x.dtype.type(1)
    return sum_of_winners(dx, du) / sum_of_winners(one, one)


def _scatter_product_jvp(
    dx: Any, du: Any, out: Any, x: Any, updates: Any, *indices: Any, mode: str, wrap: bool
) -> Any:
    """The product rule for one factor after another, since any of them may be zero."""
    count = math.prod(shape_of(indices[0]))
    flat = [bind(layout.reshape, index, count) for index in indices]
    rest = shape_of(x)[len(indices) :]
    factors, tangents = (bind(layout.reshape, each, count, *rest) for each in (updates, du))

    def multiply_in(number: Any, product: Any, d: Any) -> list[Any]:
        at = [index[number] for index in flat]
        old, d_old = (bind(gather, each, *at, wrap=wrap) for each in (product, d))
        new, d_new = old * factors[number], d_old * factors[number] + old * tangents[number]
        pairs = (product, new), (d, d_new)
        return [bind(scatter, *pair, *at, mode="set", wrap=wrap) for pair in pairs]

    return repeat(count, [x, dx], multiply_in)[1]


# scatter(x, updates, *indices) writes where gather reads, in order.
# `mode` is "set", "add", "mul", "min" or "max".
scatter = Primitive(
    "scatter",
    _scatter_type,
    _scatter,
    derivative=by_attribute(
        "mode",
        set=Linear(_scatter_transpose, FIRST_TWO),
        add=Linear(_scatter_transpose, FIRST_TWO),
        mul=Tangent(_scatter_product_jvp, FIRST_TWO),
        min=Tangent(_scatter_extreme_jvp, FIRST_TWO),
        max=Tangent(_scatter_extreme_jvp, FIRST_TWO),
    ),
    may_fail=always,
    update=True,
    moves=FIRST_TWO,
    vectorises=False,
)
