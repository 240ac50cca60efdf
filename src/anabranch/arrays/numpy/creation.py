"""Making arrays, and converting them. Large ones are broadcasts and ranges, never constants."""

import operator
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import as_shape, demand, most
from anabranch.arrays.creation import positions
from anabranch.arrays.effects import check_as
from anabranch.arrays.numpy.common import (
    array,
    at_least,
    cast,
    check_order,
    operand,
    refusal,
    supported,
)
from anabranch.arrays.numpy.table import Implementation, implements
from anabranch.ir.types import (
    ALL_DTYPES,
    BOOL,
    FLOAT64,
    INT64,
    is_exact,
    is_inexact,
    is_integer,
)
from anabranch.tracing.operators import Operators
from anabranch.tracing.shapes import SizeLike, as_size, sizes
from anabranch.tracing.tensor import Tensor, known_value


@implements(np.array)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: Any = 0,
    ndmax: Any = 0,
    like: Any = None,
) -> Tensor:
    result = _asarray(object, dtype, order, copy=copy)
    if 0 < operator.index(ndmax) < result.ndim:
        raise ValueError(f"the array has {result.ndim} axes, and ndmax is {ndmax}")
    return at_least(result, operator.index(ndmin))


@implements(np.asarray, np.asanyarray)
def _asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any = None,
) -> Tensor:
    check_order(order)
    result = array(a, dtype)
    if copy is False and not (isinstance(a, Operators | np.ndarray) and a.dtype == result.dtype):
        raise ValueError("copy=False needs an array of the dtype asked for")
    return result


@implements(np.ascontiguousarray, np.asfortranarray)
def _contiguous(a: Any, dtype: Any = None, *, like: Any = None) -> Tensor:
    return at_least(array(a, dtype), 1)


@implements(np.asarray_chkfinite)
def _checked_finite(a: Any, dtype: Any = None, order: Any = None) -> Tensor:
    a = _asarray(a, dtype, order)
    check_as(ValueError, xp.isfinite(a), "array must not contain infs or NaNs")  # even if unused
    return a


@implements(np.require)
def _require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Tensor:
    if requirements:
        raise refusal("a requirement on the memory", "Use np.array or np.ascontiguousarray.")
    return array(a, dtype)


@implements(np.copy, method="copy")
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Tensor:
    return _asarray(a, order=order)


@implements(np.astype)
def _astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    return cast(array(x), dtype)


@implements(method="astype")
def _astype_method(
    a: Any,
    /,
    dtype: Any,
    order: Any = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tensor:
    return cast(_asarray(a, order=order), dtype, casting)


@implements(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: Any = -1, *, like: Any = None) -> Tensor:
    items = array(iter if isinstance(iter, Operators | np.ndarray) else list(iter), dtype)
    if items.ndim != 1:
        raise ValueError("fromiter needs an iterable of scalars")
    count = as_size(count)
    if isinstance(count, int) and count < 0:
        return items
    items = demand(count <= sizes(items)[0], items, "the iterator is too short")
    return items[: count if isinstance(count, int) else xp.where(count < 0, sizes(items)[0], count)]


def _scalar_type(dtype: np.dtype[Any]) -> Implementation:
    return lambda value=0, /: array(value, dtype)


for _type in {*(dtype.type for dtype in ALL_DTYPES), np.longlong, np.ulonglong, np.intc, np.uintc}:
    implements(_type)(_scalar_type(np.dtype(_type)))


@implements(np.full)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    check_order(order, "CF")
    fill = operand(fill_value)
    if dtype is not None and is_inexact(fill.dtype):  # NaN is cast, where np.array would raise
        fill = array(fill)
    return xp.broadcast_to(array(fill, dtype), as_shape(shape))


def _filled(fill: float) -> Implementation:
    def fn(
        shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
    ) -> Tensor:
        return full(shape, np.array(fill, supported(dtype)), order=order)

    return fn


implements(np.zeros, np.empty)(_filled(0))
implements(np.ones)(_filled(1))


@implements(np.ndarray)
def _ndarray(
    shape: Any,
    dtype: Any = None,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Tensor:
    if buffer is not None or strides is not None:
        raise refusal("an array over a buffer or with strides", "Make it before the call.")
    return _filled(0)(shape, dtype, order)


@implements(np.full_like)
def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    a = _asarray(a, order=order)
    return full(
        sizes(a) if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


def _filled_like(fill: bool) -> Implementation:
    def fn(
        a: Any,
        dtype: Any = None,
        order: Any = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Tensor:
        return _full_like(a, fill, dtype, order, subok, shape)

    return fn


implements(np.zeros_like, np.empty_like)(_filled_like(False))
implements(np.ones_like)(_filled_like(True))


@implements(np.eye)
def _eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    check_order(order, "CF")
    return xp.eye(N, M, k, supported(dtype))


@implements(np.identity)
def _identity(n: Any, dtype: Any = None, *, like: Any = None) -> Tensor:
    return _eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, *, like: Any = None) -> Tensor:
    rows, columns = (most(as_size(size), 0) for size in (N, N if M is None else M))
    return xp.astype(positions(columns) - positions(rows, 1) <= as_size(k), supported(dtype))


@implements(np.arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange needs a stop")
    start, stop, step = map(
        operand, (0 if start is None else start, stop, 1 if step is None else step)
    )
    if start.ndim or stop.ndim or step.ndim:
        raise ValueError("the start, stop and step of arange must be scalars")
    natural = np.result_type(INT64, start.dtype, stop.dtype, step.dtype)
    dtype = supported(natural if dtype is None else dtype)
    if dtype == BOOL:
        raise refusal("a range of bools", "Write the array out.")
    known = known_value(step)
    is_step = step != 0 if known is None else bool(known)
    step = demand(is_step, step, "the step of arange cannot be 0", error=ZeroDivisionError)
    if all(is_exact(bound.dtype) for bound in (start, stop, step)):
        return xp.arange(start, stop, step, dtype)
    # NumPy rounds the first two elements to the dtype, and goes on by their difference.
    total = xp.ceil(xp.astype((stop - start) / step, FLOAT64))
    total = demand(xp.abs(total) < 2.0**63, total, "arange cannot count {} elements", total)
    first, second = cast(start, dtype), cast(start + step, dtype)
    index = positions(most(as_size(xp.astype(total, INT64)), 0))
    return first + xp.astype(index, dtype) * (second - first)


def sample_count(num: Any) -> SizeLike:
    num = as_size(num)
    return demand(num >= 0, num, "the number of samples cannot be negative, found {}", num)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    start, stop, num = operand(start), operand(stop), sample_count(num)
    working = xp.result_type(start, stop, 1.0)
    start, stop = cast(start, working), cast(stop, working)
    index = positions(num, max(start.ndim, stop.ndim))
    gaps = num - 1 if endpoint else num
    step = (stop - start) / most(gaps, 1)
    values = xp.astype(index, working) * step + start
    if endpoint:
        values = xp.where(index == most(gaps, 1), stop, values)
    values = xp.moveaxis(values, 0, axis)
    if dtype is not None:
        values = cast(xp.floor(values) if is_integer(supported(dtype)) else values, dtype)
    return (values, xp.where(gaps > 0, step, np.nan)) if retstep else values


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Tensor:
    base = operand(base)
    if base.ndim:
        start, stop = at_least(start, base.ndim), at_least(stop, base.ndim)
    values = xp.moveaxis(xp.pow(base, linspace(start, stop, num, endpoint)), 0, axis)
    return array(values, dtype)


@implements(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Tensor:
    start, stop = array(start), array(stop)
    working = np.result_type(start.dtype, stop.dtype, FLOAT64 if dtype is None else dtype, 1.0)
    start, stop = xp.broadcast_arrays(cast(start, working), cast(stop, working))
    start = demand((start != 0) & (stop != 0), start, "a geometric sequence cannot include zero")
    sign = xp.sign(start)
    values = sign * _logspace(xp.log10(start / sign), xp.log10(stop / sign), num, endpoint)
    index = positions(sizes(values)[0], start.ndim)
    if endpoint:
        values = xp.where(index == sizes(values)[0] - 1, stop, values)
    return array(xp.moveaxis(xp.where(index == 0, start, values), 0, axis), dtype)
