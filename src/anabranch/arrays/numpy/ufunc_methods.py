"""`reduce`, `accumulate`, `reduceat` and `outer` of the binary ufuncs."""

import functools
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.arrays.arguments import demand, least, many_axes, one_axis, product, with_sizes
from anabranch.arrays.numpy.common import (
    array,
    cast,
    indices_of,
    length,
    operand,
    sample,
    supported,
)
from anabranch.arrays.numpy.table import (
    Implementation,
    as_call,
    binds_methods_of,
    implementation_of,
    name_of,
)
from anabranch.ir.types import BOOL
from anabranch.primitives import reductions
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor

_KINDS = {
    np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min",
    np.logical_or: "max", np.logical_and: "min",
}  # fmt: skip
_KINDS_ON_BOOLS = {np.add: "max", np.multiply: "min", np.bitwise_or: "max", np.bitwise_and: "min"}


@binds_methods_of(np.ufunc)
def _bind(ufunc: np.ufunc, name: str) -> Implementation | None:
    call = implementation_of(ufunc)
    if call is None or name == "__call__":
        return call
    method = _METHODS.get(name)
    return method and as_call(functools.partial(method, ufunc), f"{name_of(ufunc)}.{name}")


def _kind(ufunc: Any, dtype: np.dtype[Any]) -> str | None:
    """That of the primitive which does this ufunc's reductions, if one does."""
    return (_KINDS | _KINDS_ON_BOOLS if dtype == BOOL else _KINDS).get(ufunc)


def _call(ufunc: Any, *operands: Any, **options: Any) -> Any:
    call = implementation_of(ufunc)
    assert call is not None
    return call(*operands, **options)


def _in_result_dtype(ufunc: Any, x: Tensor, dtype: Any) -> Tensor:
    return cast(x, supported(ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype))


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """A reduction takes the axes 0 and -1 of a scalar, too."""
    if rank == 0 and axis is not None and not isinstance(axis, tuple):
        one_axis(axis, 1)
        return ()
    return many_axes(axis, rank)


def mask_for(x: Tensor, where: Any) -> Tensor:
    mask = array(where, BOOL) if isinstance(where, list | tuple | int) else array(where)
    return xp.broadcast_to(cast(mask, BOOL, "safe"), sizes(x))


def as_lines(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """With these axes joined into one, which comes last."""
    others = [size for at, size in enumerate(sizes(x)) if at not in axes]
    moved = xp.moveaxis(x, axes, range(len(others), x.ndim))
    return reshape_to(moved, [*others, product(sizes(moved)[len(others) :])])


def reduce(
    ufunc: Any,
    array_: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    x = array(array_)
    axes, name = reduced_axes(axis, x.ndim), ufunc.__name__
    if len(axes) > 1:  # NumPy says whether the order is free
        ufunc.reduce(sample(x), axes, dtype)
    x = _in_result_dtype(ufunc, x, dtype)
    mask = None if where is True else mask_for(x, where)
    start = None if initial is None else reshape_to(array(initial, x.dtype), ())
    if start is None and ufunc.identity is None:
        if mask is not None:
            raise ValueError(f"{name} has no identity, so a reduction with where= needs initial=")
        message = f"zero-size array to reduction operation {name} which has no identity"
        x = demand(product([sizes(x)[at] for at in axes]) > 0, x, message)
    if kind := _kind(ufunc, x.dtype):
        if mask is not None:
            x = xp.where(mask, x, reductions.identity(kind, x.dtype))
        total = xp.reduce(x, kind, axes)
        total = total if start is None else _call(ufunc, start, total)
    else:
        if start is None and ufunc.identity is not None:
            start = array(ufunc.reduce(np.ones(0, x.dtype), dtype=x.dtype))
        total = _fold(
            ufunc, as_lines(x, axes), start, mask if mask is None else as_lines(mask, axes)
        )
    return xp.expand_dims(total, axes) if keepdims else total


def _fold(ufunc: Any, lines: Tensor, start: Tensor | None, mask: Tensor | None) -> Tensor:
    *shape, size = sizes(lines)

    def step(at: Tensor, total: Tensor) -> Tensor:
        following = cast(_call(ufunc, total, lines[..., at]), total.dtype)
        following = following if mask is None else xp.where(mask[..., at], following, total)
        return reshape_to(following, shape)

    first = lines[..., 0] if start is None else xp.broadcast_to(start, shape)
    return reshape_to(control.fori_loop(int(start is None), size, step, first), shape)


def accumulate(
    ufunc: Any, array_: Any, /, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Tensor:
    x, axis = _with_one_axis(array_, axis)
    x = _in_result_dtype(ufunc, x, dtype)
    if x.dtype == BOOL and (kind := _kind(ufunc, BOOL)):
        return bind(reductions.cumulate, xp.astype(x, np.uint8), axis=axis, kind=kind) != 0
    if kind := _kind(ufunc, x.dtype):
        return bind(reductions.cumulate, x, axis=axis, kind=kind)
    rows = xp.moveaxis(x, axis, 0)
    if isinstance(length(rows), int) and length(rows) == 0:
        return x

    def step(at: Tensor, totals: Tensor) -> Tensor:
        return xp.update(totals, at, cast(_call(ufunc, totals[at - 1], rows[at]), x.dtype))

    return xp.moveaxis(
        reshape_to(control.fori_loop(1, length(rows), step, rows), sizes(rows)), 0, axis
    )


def _with_one_axis(x: Any, axis: Any) -> tuple[Tensor, int]:
    x = array(x)
    if x.ndim == 0:
        raise TypeError("expected an array with an axis, found a scalar")
    axes = many_axes(axis, x.ndim)
    if len(axes) != 1:
        raise ValueError(f"expected one axis, found {len(axes)}")
    return x, axes[0]


def _reduceat(
    ufunc: Any, array_: Any, /, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Tensor:
    x, axis = _with_one_axis(array_, axis)
    rows, starts = xp.moveaxis(_in_result_dtype(ufunc, x, dtype), axis, 0), indices_of(indices)
    if starts.ndim != 1:
        raise ValueError(f"the indices of reduceat must have one axis, found {starts.ndim}")
    size, segments = length(rows), length(starts)
    inside = (starts >= 0) & (starts < size)
    starts = demand(inside, starts, "an index of reduceat is out of bounds", error=IndexError)
    stops = xp.concat([starts[1:], xp.full([least(segments, 1)], size, starts.dtype)])
    stops = xp.maximum(with_sizes(stops, [segments]), starts + 1)

    def total(bounds: tuple[Tensor, Tensor]) -> Tensor:
        part = rows[bounds[0] : bounds[1]]
        if kind := _kind(ufunc, rows.dtype):
            return xp.reduce(part, kind, 0)
        return _fold(ufunc, xp.moveaxis(part, 0, -1), None, None)

    totals = reshape_to(control.map_fn(total, (starts, stops)), [segments, *sizes(rows)[1:]])
    return xp.moveaxis(totals, 0, axis)


def _outer(ufunc: Any, a: Any, b: Any, /, **options: Any) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise ValueError("outer needs an elementwise function of two arguments")
    keeps_weakness = np.add.outer(np.float32(1), 1.0).dtype == np.float32  # in newer releases
    a, b = map(operand if keeps_weakness else array, (a, b))
    return _call(ufunc, reshape_to(a, [*sizes(a), *[1] * b.ndim]) if a.ndim else a, b, **options)


_METHODS: dict[str, Implementation] = {
    "reduce": reduce,
    "accumulate": accumulate,
    "reduceat": _reduceat,
    "outer": _outer,
}
