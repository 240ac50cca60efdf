"""Functions that call the user's function, which takes and gives tensors here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.arrays.arguments import as_sequence, demand, one_axis
from anabranch.arrays.numpy.common import array, cast, count, length
from anabranch.arrays.numpy.table import implements
from anabranch.arrays.numpy.ufunc_methods import as_lines
from anabranch.ir.types import BOOL, INT64
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor

Function = Callable[..., Any]


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Function, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    x = array(arr)
    axis = one_axis(axis, x.ndim)
    others = tuple(at for at in range(x.ndim) if at != axis)
    lines = xp.transpose(as_lines(x, others))
    lines = demand(length(lines) > 0, lines, "apply_along_axis needs at least one line")
    found = control.map_fn(lambda line: array(func1d(line, *args, **kwargs)), lines)
    found = reshape_to(found, [*(length(x, at) for at in others), *sizes(found)[1:]])
    own = range(len(others), found.ndim)
    return xp.moveaxis(found, own, range(axis, axis + len(own)))


@implements(np.apply_over_axes)
def _apply_over_axes(func: Function, a: Any, axes: Any) -> Tensor:
    x = array(a)
    for axis in [one_axis(at, x.ndim) for at in as_sequence(axes)]:
        found = array(func(x, axis))
        if found.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"the function gave {found.ndim} axes for {x.ndim}")
        x = found if found.ndim == x.ndim else xp.expand_dims(found, axis)
    return x


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tensor:
    x, masks = array(x), array(condlist, BOOL)
    is_single = masks.ndim == 0 or (masks.ndim == 1 and x.ndim > 0)
    conditions = [masks] if is_single else list(xp.unstack(masks))
    if len(funclist) == len(conditions) + 1:
        conditions.append(~xp.any(xp.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError(f"{len(conditions)} conditions need as many functions, or one more")
    result = xp.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        result = _with_piece(result, x, condition, piece, args, kw)
    return result


def _with_piece(
    result: Tensor, x: Tensor, mask: Tensor, piece: Any, args: Any, kwargs: Any
) -> Tensor:
    """A function sees only the elements that it is for, and is not called for none."""
    if not callable(piece):
        return xp.update(result, mask, array(piece, x.dtype))
    chosen = x[mask]

    def written() -> Tensor:
        return xp.update(result, mask, cast(array(piece(chosen, *args, **kwargs)), x.dtype))

    return control.cond(count(chosen) > 0, written, lambda: result)


@implements(np.mask_indices)
def _mask_indices(n: Any, mask_func: Function, k: Any = 0) -> tuple[Tensor, ...]:
    return xp.nonzero(array(mask_func(xp.ones((n, n), INT64), k)))
