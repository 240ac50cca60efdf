"""NumPy's functions that are array functions under another signature."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import one_axis, product
from anabranch.arrays.numpy.table import implements, implements_method
from anabranch.tracing.tensor import Tensor, to_tensor

Table = dict[Any, Callable[..., Any]]


def _same_named(names: str, theirs: Any = np, ours: Any = xp) -> Table:
    return {getattr(theirs, n): getattr(ours, n) for n in names.split() if hasattr(theirs, n)}


UFUNCS: Table = _same_named(
    "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift"
    " bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp"
    " expm1 floor floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal"
    " log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul maximum"
    " minimum multiply negative nextafter not_equal positive pow remainder sign signbit sin sinh"
    " sqrt square subtract tan tanh trunc vecdot"
) | {
    np.fabs: lambda x: xp.abs(x * 1.0),
    np.rint: lambda x: xp.round(x * 1.0),
    np.exp2: lambda x: xp.pow(2.0, x),
    np.divmod: lambda x1, x2: (xp.floor_divide(x1, x2), xp.remainder(x1, x2)),
    np.deg2rad: lambda x: x * (np.pi / 180),
    np.radians: lambda x: x * (np.pi / 180),
    np.rad2deg: lambda x: x * (180 / np.pi),
    np.degrees: lambda x: x * (180 / np.pi),
    np.fmax: lambda x1, x2: xp.where(xp.isnan(x2) | (x1 >= x2), x1, x2),
    np.fmin: lambda x1, x2: xp.where(xp.isnan(x2) | (x1 <= x2), x1, x2),
}


def _running(total: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fn(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
        return total(xp.reshape(a, -1) if axis is None else a, axis, dtype=dtype)

    return fn


def _spread(measure: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fn(a: Any, axis: Any = None, *, ddof: Any = 0, **options: Any) -> Tensor:
        return measure(a, axis, **{"correction": ddof} | options)

    return fn


def _ordering(order: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fn(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
        return order(xp.reshape(a, -1)) if axis is None else order(a, axis)

    return fn


def _swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    axes = [one_axis(axis, len(a.shape)) for axis in (axis1, axis2)]
    return a if axes[0] == axes[1] else xp.moveaxis(a, axes, axes[::-1])


def _at_least(rank: int) -> Callable[[Any], Tensor]:
    return lambda a: xp.expand_dims(a, range(max(rank - to_tensor(a).ndim, 0)))


def _hstack(parts: Any) -> Tensor:
    parts = [_at_least(1)(part) for part in parts]
    return xp.concat(parts, min(parts[0].ndim - 1, 1))


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    b = xp.multiply(b, 1.0)
    close = ((xp.abs(a - b) <= atol + rtol * xp.abs(b)) & xp.isfinite(b)) | (a == b)
    return close | (xp.isnan(a) & xp.isnan(b)) if equal_nan else close


def _pad(a: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    if mode != "constant" or to_tensor(constant_values).ndim:
        raise TypeError("a symbolic tensor can only be padded with one constant")
    return xp.pad(a, np.broadcast_to(pad_width, (a.ndim, 2)).tolist(), constant_values)


def _diag(v: Any, k: int = 0) -> Tensor:
    if v.ndim == 2:
        return xp.linalg.diagonal(v, offset=k)
    if v.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, found shape {v.shape}")
    rows = xp.pad(v, [(max(-k, 0), max(k, 0))])[:, None]
    return xp.where(xp.eye(xp.shape(rows)[0], k=k, dtype=bool), rows, False)


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return xp.linalg.trace(xp.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset, dtype=dtype)


def _append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return xp.concat([xp.asarray(arr), xp.asarray(values)], axis)


FUNCTIONS: Table = _same_named(
    "all any argmax argmin astype broadcast_arrays broadcast_to concat count_nonzero"
    " cumulative_prod cumulative_sum diff dot empty_like expand_dims flip full_like imag isin"
    " linspace matrix_transpose max mean meshgrid min moveaxis nonzero ones_like outer prod real"
    " repeat reshape result_type roll round searchsorted shape squeeze stack sum take"
    " take_along_axis tensordot tile transpose tril triu unique_all unique_counts unique_inverse"
    " unique_values unstack zeros_like"
) | {
    np.allclose: lambda *args, **options: xp.all(_isclose(*args, **options)),
    np.amax: xp.max,
    np.amin: xp.min,
    np.append: _append,
    np.argsort: _ordering(xp.argsort),
    np.around: xp.round,
    np.atleast_1d: _at_least(1),
    np.atleast_2d: _at_least(2),
    np.clip: lambda a, a_min=None, a_max=None, **more: xp.clip(
        a, **{"min": a_min, "max": a_max} | more
    ),
    np.copy: xp.asarray,
    np.cumprod: _running(xp.cumulative_prod),
    np.cumsum: _running(xp.cumulative_sum),
    np.flatnonzero: lambda a: xp.nonzero(xp.reshape(a, -1))[0],
    np.hstack: _hstack,
    np.isclose: _isclose,
    np.ndim: lambda a: a.ndim,
    np.pad: _pad,
    np.ravel: lambda a: xp.reshape(a, -1),
    np.size: lambda a, axis=None: product(xp.shape(a)) if axis is None else xp.shape(a)[axis],
    np.sort: _ordering(xp.sort),
    np.std: _spread(xp.std),
    np.swapaxes: _swapaxes,
    np.var: _spread(xp.var),
    np.vstack: lambda parts: xp.concat([_at_least(2)(part) for part in parts]),
    np.where: lambda condition, *xs: xp.where(condition, *xs) if xs else xp.nonzero(condition),
}
FUNCTIONS |= _same_named(
    "cholesky cross det diagonal inv matmul matrix_norm matrix_power matrix_transpose norm outer"
    " slogdet solve tensordot trace vecdot vector_norm",
    np.linalg,
    xp.linalg,
)
FUNCTIONS |= {np.cross: xp.linalg.cross, np.diag: _diag, np.trace: _trace}

for _theirs, _ours in (UFUNCS | FUNCTIONS).items():
    implements(_theirs, weak=_theirs in (np.shape, np.size))(_ours)
_METHODS = (
    "all any argmax argmin argsort astype clip copy cumprod cumsum dot max mean min nonzero prod"
    " ravel repeat round squeeze std sum swapaxes take trace var"
)
for _name in _METHODS.split():
    implements_method(_name)(FUNCTIONS[getattr(np, _name)])
implements_method("flatten")(FUNCTIONS[np.ravel])
