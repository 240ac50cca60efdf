"""Calls of NumPy and SciPy. `arrays/numpy` computes values; this adds views, writes and `out=`."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.numpy import common
from anabranch.arrays.numpy.table import implementation_of, method_of
from anabranch.capture import elements, sparse
from anabranch.capture.constants import concrete
from anabranch.capture.errors import Refusal, as_python, genuine
from anabranch.capture.heap import ABSENT, OUTSIDE, active
from anabranch.capture.iterables import iterate
from anabranch.capture.joins import JOINS, joined
from anabranch.capture.libraries import CONSTANTS, is_pure, is_sparse, name_of
from anabranch.capture.numba_calls import numpy_type
from anabranch.capture.objects import (
    arrays_in,
    born,
    inside,
    is_growing,
    lift,
    lower,
    lower_data,
    rebuilt,
    target_of,
)
from anabranch.capture.values import C_ORDER, Array, Order, Traced, new_array
from anabranch.capture.views import Part, Reshape
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.operators import Operators
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import NeedsValue, Tensor, is_weak, to_tensor

Function = Callable[..., Any]
# What takes the place of a function whose first argument is an array. It may give NotImplemented.
ON_ARRAYS: dict[Any, Function] = {}
_IN_C_ORDER = {
    *("zeros", "ones", "empty", "full", "ndarray", "eye", "identity", "arange", "linspace", "dot"),
    *("outer", "matmul", "indices", "fromfunction", "take", "repeat", "tile", "ascontiguousarray"),
}
_KEEP_ORDER = {
    *("array", "asarray", "copy", "astype", "where", "clip", "concatenate", "stack", "vstack"),
    *("hstack", "zeros_like", "ones_like", "empty_like", "full_like", "sum", "mean", "max", "min"),
}
_MAKE_ARRAYS = {"zeros", "ones", "empty", "full", "array", "asarray"}  # also of rank 0


def call_numpy(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a function of a numeric library, whether we have an implementation or not."""
    if isinstance(getattr(fn, "__self__", None), np.ufunc) and fn.__name__ == "at":
        return _at(fn.__self__, *args, **kwargs)
    if sparse.is_dot(fn, args):
        return sparse.product(fn.__self__, *args, is_on_the_right=False)
    first: Any = args[0] if args else None
    if is_growing(first) and any(fn is each for each in JOINS):
        return lift(joined(fn, first.as_array(), *args[1:], **kwargs))
    if isinstance(first, Array) and _is_hashable(fn) and fn in ON_ARRAYS:
        result = ON_ARRAYS[fn](*args, **kwargs)
        if result is not NotImplemented:
            return noting_views(result, fn, args, kwargs)
    result = call_implementation(fn, implementation_of(fn), args, kwargs)
    return noting_views(result, fn, args, kwargs)


def noting_views(result: Any, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """If what may be a view outlasts the call, NumPy itself will make it."""
    for at, made in enumerate(result) if isinstance(result, tuple | list) else [(None, result)]:
        is_new = isinstance(made, Array) and not (made.steps or made.buffer.made_by)
        if is_new and made.buffer.links and not _is_among(made, (args, kwargs)):
            made.buffer.made_by = fn, at, rebuilt((args, tuple(kwargs.items())), lambda x: x)
    return result


def _is_among(array: Array, given: Any) -> bool:
    args, kwargs = given
    return any(each.buffer is array.buffer for each in arrays_in((args, tuple(kwargs.values()))))


def _is_hashable(fn: Any) -> bool:
    return type(fn).__hash__ is not None


def call_implementation(fn: Any, ours: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args, kwargs = tuple(map(numpy_type, args)), {k: numpy_type(v) for k, v in kwargs.items()}
    at = _place_of_out(fn, ours)
    if len(args) > at:
        is_ufunc = isinstance(fn, np.ufunc)
        if is_ufunc and len(args) > fn.nargs:
            raise genuine(TypeError(f"{fn.__name__}() takes at most {fn.nargs} arguments"))
        named = {} if is_ufunc else dict(zip(_parameters(ours)[at:], args[at:], strict=False))
        args, kwargs = args[:at], {"out": args[at:], **named, **kwargs}
    if kwargs.get("out") is None:
        return _computed(fn, ours, args, kwargs)
    kwargs = dict(kwargs)
    out = kwargs.pop("out")
    where = kwargs.pop("where", True) if isinstance(fn, np.ufunc) else True
    casting = kwargs.get("casting", "same_kind") if isinstance(fn, np.ufunc) else "unsafe"
    outs = out if isinstance(out, tuple) else (out,)
    if not isinstance(fn, np.ufunc) and "dtype" in _parameters(ours):
        _check_accumulator(outs[0], args, kwargs)
    result = _computed(fn, ours, args, kwargs)
    pairs = zip(outs, result if len(outs) > 1 else [result], strict=True)
    done = [x if out is None else elements.store_result(out, x, casting, where) for out, x in pairs]
    return tuple(done) if len(done) > 1 else done[0]


def _check_accumulator(out: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """NumPy may then compute in the dtype of `out`."""
    dtypes = {array.dtype for array in arrays_in(args[:1])}
    if isinstance(out, Array) and dtypes - {out.dtype} and kwargs.get("dtype") is None:
        raise Refusal("an `out` of another dtype is not compiled here. Pass `dtype` as well.")


@functools.cache
def _parameters(ours: Any) -> list[str]:
    found = inspect.signature(ours).parameters.values() if ours else ()
    return [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _place_of_out(fn: Any, ours: Any) -> int:
    if isinstance(fn, np.ufunc):
        return fn.nin
    return _parameters(ours).index("out") if "out" in _parameters(ours) else 1 << 30


def _computed(fn: Any, ours: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = args, kwargs
    if any(kwargs.get(name) for name in kwargs if name.startswith("overwrite")):
        kwargs = {name: value for name, value in kwargs.items() if "overwrite" not in name}
    is_plain = all(isinstance(arg, CONSTANTS) for arg in (*args, *kwargs.values()))
    if ours is None or (is_plain and _gives_scalars(fn)):
        return on_known_values(fn, args, kwargs)
    lowered = [_for_library(arg) for arg in args]
    try:
        result = ours(*lowered, **{name: _for_library(value) for name, value in kwargs.items()})
    except NeedsValue:
        raise
    except (UnsupportedError, TypeError) as error:
        try:  # with known arguments, NumPy itself can do what we cannot
            return on_known_values(fn, args, kwargs)
        except (Refusal, NeedsValue):
            raise error from None
    name = getattr(fn, "__name__", "")
    if name in _MAKE_ARRAYS and isinstance(result, Tensor) and not result.ndim:
        return new_array(result)
    return lift(result, _order_of(fn, name, *given))


def _gives_scalars(fn: Any) -> bool:
    is_scalar_type = isinstance(fn, type) and issubclass(fn, np.generic)
    return is_scalar_type or isinstance(fn, np.ufunc) or getattr(fn, "__module__", "") == "math"


def _for_library(value: Any) -> Any:
    value = target_of(value)
    if not callable(value) or isinstance(value, type):
        is_listed = hasattr(type(value), "as_items") and not is_growing(value)
        return list(value) if is_listed else lower_data(value)
    return lambda *args, **kwargs: lower(active.call(value, lift(args), lift(kwargs)))


def _order_of(fn: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Order:
    options = [arg for arg in (*args, kwargs.get("order")) if isinstance(arg, str)]
    if "F" in options or "A" in options:
        return None
    if name in _IN_C_ORDER or "C" in options:
        return C_ORDER
    if not (isinstance(fn, np.ufunc) or name in _KEEP_ORDER):
        return None
    return order_like(arrays_in((args, tuple(kwargs.values()))))


def order_like(operands: list[Array]) -> Any:
    """The order of an elementwise result. It is worked out if it is ever asked for."""
    matrices = [operand for operand in operands if operand.ndim > 1]
    if not matrices:
        return C_ORDER
    return functools.cache(lambda: C_ORDER if all(x.has_c_order() for x in matrices) else None)


def on_known_values(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs a pure function now, which takes arguments that are known now."""
    if not is_pure(fn):
        raise Refusal(
            f"{active.trace.call_text(name_of(fn))} is neither compiled nor known to be pure, and"
            " its result is used. Compute it before the call, or use ab.callback."
        )
    for item in inside((getattr(fn, "__self__", fn), args, tuple(kwargs.values()))):
        _guard_library_object(item)
    given, named = rebuilt(args, _known), rebuilt(kwargs, _known)
    try:
        result = as_python(fn, *given, **named)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise Refusal(
            f"{active.trace.call_text(name_of(fn))} writes to an array, and is not compiled."
        ) from None
    return _known_result(result, arrays_in((args, tuple(kwargs.values()))))


def _guard_library_object(item: Any) -> None:
    store = active.heap.stores.get(id(item))
    outside = active.trace.outside
    if store is None or store.born != OUTSIDE or inspect.isroutine(item):
        return
    if is_sparse(item):  # it notes this when first asked, which would look like a change
        getattr(item, "has_canonical_format", None)
    if type(item).__module__.startswith(("numpy", "scipy")) and not _gives_scalars(item):
        outside.expect_contents(outside.stores[store])


def _known(value: Any) -> Any:
    if isinstance(value, Operators):
        tensor = to_tensor(value)
        array = np.array(concrete(tensor, "compute with it"))
        array.flags.writeable = False
        return array if isinstance(value, Array) else array.item() if is_weak(tensor) else array[()]
    if hasattr(type(value), "as_items"):
        return [_known(item) for item in iterate(value)]
    if callable(value) and not isinstance(value, type | np.ufunc) and not is_pure(value):
        return lambda *args, **kwargs: rebuilt(active.call(value, lift(args), lift(kwargs)), _known)
    return value


def _known_result(result: Any, operands: list[Array]) -> Any:
    def converted(leaf: Any) -> Any:
        made = lift(leaf)
        if isinstance(made, Array) and not leaf.flags.writeable:  # a view of what it was given
            for operand in operands:
                active.heap.link_partly(made.buffer, operand.buffer)
        elif isinstance(made, np.ndarray):  # of a dtype that is never compiled
            made.flags.writeable = False
        elif not isinstance(made, (Traced, type, *CONSTANTS)):
            born(made)
        return made

    return rebuilt(result, converted, is_ours=True)


def _replaces(*fns: Any) -> Callable[[Function], Function]:
    def register(replacement: Function) -> Function:
        ON_ARRAYS.update({fn: functools.partial(replacement, fn) for fn in fns})
        return replacement

    return register


def _ours(fn: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    ours = method_of(fn) if isinstance(fn, str) else implementation_of(fn)
    if ours is None:
        raise Refusal(f"{active.trace.call_text(str(fn))} is not compiled. Use ab.callback.")
    return ours(lower(array), *lower(args), **lower(kwargs))


@_replaces(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose)
@_replaces(np.linalg.matrix_transpose, "transpose", "swapaxes")
def _permuted(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Any:
    model = np.broadcast_to(0, range(1, array.ndim + 1))  # each axis is known by its size
    function = getattr(np.ndarray, fn) if isinstance(fn, str) else fn
    order = as_python(function, model, *rebuilt(args, _known), **rebuilt(kwargs, _known)).shape
    return array.boxed(lambda box: box.permuted([size - 1 for size in order]))


@_replaces(np.reshape, np.ravel, "reshape", "ravel")
def _reshaped(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Any:
    result = _ours(fn, array, *args, **kwargs)
    if kwargs.get("copy"):
        return new_array(result, None)
    if any(isinstance(arg, str) and arg != "C" for arg in (*args, *kwargs.values())):
        return elements.perhaps_a_view(array, result)
    return elements.reshaped(array, result, needs_contiguous=fn in (np.ravel, "ravel"))


@_replaces(np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d, np.atleast_3d, "squeeze")
def _with_other_unit_axes(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Any:
    if args and getattr(fn, "__name__", "").startswith("atleast"):
        return tuple(call_numpy(fn, (each,), {}) for each in (array, *args))
    result = _ours(fn, array, *args, **kwargs)
    return array if result.ndim == array.ndim else array.then(Reshape(sizes(result)))


@_replaces(np.flip, np.flipud, np.fliplr)
def _flipped(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Any:
    model = np.empty((2,) * array.ndim, bool)
    strides = as_python(fn, model, *rebuilt(args, _known), **rebuilt(kwargs, _known)).strides
    return array[(*(slice(None, None, -1 if each < 0 else 1) for each in strides), ...)]


@_replaces(np.rot90, np.diagonal, np.linalg.diagonal, np.diag, "diagonal", np.broadcast_to)
@_replaces(np.lib.stride_tricks.sliding_window_view)
def _rearranged(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Any:
    if fn is np.diag and array.ndim == 1:
        return NotImplemented
    is_writeable = fn is np.rot90 or kwargs.get("writeable")
    args, kwargs = lower(args), lower(kwargs)
    return elements.rearranged(array, lambda x: _ours(fn, x, *args, **kwargs), bool(is_writeable))


@_replaces(np.unstack)
def _unstacked(_: Any, array: Array, *, axis: int = 0) -> Any:
    return tuple(call_numpy(np.moveaxis, (array, axis, 0), {}))


@_replaces(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)
def _split(fn: Any, array: Array, indices_or_sections: Any, axis: Any = 0) -> Any:
    axes = {np.hsplit: min(array.ndim - 1, 1), np.vsplit: 0, np.dsplit: 2}
    parts = _ours(fn, array, indices_or_sections, *[axis] * (fn not in axes))
    axis = operator.index(axes.get(fn, axis)) % array.ndim
    if np.ndim(indices_or_sections):
        ends = [None, *indices_or_sections, None]
    else:
        ends = list(itertools.accumulate((sizes(part)[axis] for part in parts), initial=0))
    before = (slice(None),) * axis
    return born([array[(*before, slice(*pair))] for pair in itertools.pairwise(ends)])


@_replaces(np.asarray, np.asanyarray, np.array, np.astype, np.require, "astype")
@_replaces(np.ascontiguousarray, np.asfortranarray, np.asarray_chkfinite, "conj", "conjugate")
def _perhaps_itself(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Any:
    copies = fn in (np.array, np.astype, "astype")
    if kwargs.get("copy", copies):
        return NotImplemented
    result = _ours(fn, array, *args, **{k: v for k, v in kwargs.items() if k != "copy"})
    if result.dtype != array.dtype or (result.dtype.kind == "c" and fn in ("conj", "conjugate")):
        return NotImplemented
    order = kwargs.get("order") or next((a for a in args[1:] if isinstance(a, str)), None)
    wants_c = fn is np.ascontiguousarray or order == "C"
    is_itself = array.is_contiguous() if wants_c else order in (None, "K", "A") or None
    if is_itself is None or result.ndim != array.ndim or fn in (np.asfortranarray, np.require):
        return elements.perhaps_a_view(array, result)
    return array if is_itself else new_array(result)


@_replaces(np.real, np.imag)
def _part(fn: Any, array: Array) -> Any:
    if array.dtype.kind == "c":
        part = Part(fn.__name__, sizes(array.buffer.model))
        return Array(array.buffer, (part, *array.steps), array.is_writeable)
    return array if fn is np.real else Array(new_array(_ours(fn, array)).buffer, (), False)


@_replaces("view")
def _view(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Any:
    if not args and not kwargs:
        return array.boxed(lambda box: box)
    return elements.perhaps_a_view(array, _ours(fn, array, *args, **kwargs))


@_replaces(np.trim_zeros, np.real_if_close, np.broadcast_arrays, np.meshgrid, np.diff)
def _perhaps_views(fn: Any, *args: Any, **kwargs: Any) -> Any:
    if (fn is np.meshgrid and kwargs.get("copy", True)) or (
        fn is np.diff and _differs(args, kwargs)
    ):
        return NotImplemented
    return linked_to_operands(call_implementation(fn, implementation_of(fn), args, kwargs), args)


def _differs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    order = kwargs.get("n", args[1] if len(args) > 1 else 1)
    return isinstance(order, int) and order > 0


def linked_to_operands(result: Any, args: tuple[Any, ...]) -> Any:
    for made in arrays_in(result):
        for operand in arrays_in(args):
            active.heap.link_partly(made.buffer, operand.buffer)
    return result


def einsum(*args: Any, **kwargs: Any) -> Any:
    """That of one operand may be a view."""
    result = call_implementation(np.einsum, implementation_of(np.einsum), args, kwargs)
    is_alone = len(arrays_in(args)) == 1 and kwargs.get("out") is None
    result = linked_to_operands(result, args) if is_alone else result
    return noting_views(result, np.einsum, args, kwargs)


@_replaces("fill")
def _fill(_: Any, array: Array, value: Any) -> None:
    elements.assign(array, elements.converted(value, array.dtype))


@_replaces("sort", "partition")
def _in_place(name: str, array: Array, *args: Any, **kwargs: Any) -> None:
    elements.assign(array, _ours(getattr(np, name), array, *args, **kwargs))


@_replaces(np.nan_to_num)
def _nan_to_num(fn: Any, array: Array, copy: Any = True, *args: Any, **kwargs: Any) -> Any:
    if copy:
        return NotImplemented
    return elements.store_result(array, _ours(fn, array, True, *args, **kwargs))


@_replaces(np.copyto)
def _copyto(_: Any, dst: Array, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    value = common.operand(lower(src))
    if is_weak(value) and np.result_type(dst.dtype, value.dtype.type().item()) == dst.dtype:
        value = common.array(value, dst.dtype)
    if value.ndim > dst.ndim:
        value = elements.stretched(value, list(dst.sizes))
    elements.store_result(dst, value, casting, where)


def _write_flat(array: Array, places: Tensor, values: Any, order: Tensor | None = None) -> None:
    """Writes at positions in the flattened array, going round `values` as often as it takes."""
    values = common.flat(elements.converted(values, array.dtype))
    order = xp.arange(sizes(places)[0]) if order is None else order
    flat = xp.update(common.flat(to_tensor(array)), places, values[order % sizes(values)[0]])
    elements.assign(array, xp.reshape(flat, array.sizes))


@_replaces(np.put, "put")
def _put(_: Any, a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    places, count = common.flat(common.indices_of(lower(ind))), common.count(to_tensor(a))
    if mode != "raise":
        places = places % count if mode == "wrap" else xp.clip(places, 0, count - 1)
    _write_flat(a, places, v)


@_replaces(np.place, np.putmask)
def _put_where(fn: Any, a: Array, mask: Any, values: Any) -> None:
    (places,) = xp.nonzero(common.flat(lower(mask)))
    _write_flat(a, places, values, places if fn is np.putmask else None)


@_replaces(np.fill_diagonal)
def _fill_diagonal(_: Any, a: Array, val: Any, wrap: bool = False) -> None:
    if wrap or a.ndim < 2:
        raise Refusal("np.fill_diagonal is compiled for two or more axes, and without `wrap`.")
    places = xp.arange(functools.reduce(xp.minimum, a.sizes))
    values = common.flat(elements.converted(val, a.dtype))
    elements.update(a, (places,) * a.ndim, values[places % sizes(values)[0]], "set")


@_replaces(np.put_along_axis)
def _put_along_axis(_: Any, arr: Array, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        return _write_flat(arr, common.flat(lower(indices)), values)
    key = [xp.arange(n)[(..., *[None] * (arr.ndim - 1 - at))] for at, n in enumerate(arr.sizes)]
    key[axis] = lower(indices)
    return elements.set_item(arr, tuple(key), values)


_COMBINED = {
    np.add: "add",
    np.subtract: "add",
    np.multiply: "mul",
    np.minimum: "min",
    np.maximum: "max",
}


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = ABSENT) -> None:
    value = None if b is ABSENT else common.operand(lower(b))
    is_known = isinstance(a, Array) and ufunc in _COMBINED and value is not None
    if not is_known or not (
        xp.add(a, value).dtype == a.dtype or xp.isdtype(a.dtype, "real floating")
    ):
        raise Refusal(
            f"np.{ufunc.__name__}.at is not compiled for these operands. Write it as a loop."
        )
    value = elements.converted(value, a.dtype)
    elements.update(a, lower(indices), -value if ufunc is np.subtract else value, _COMBINED[ufunc])


def call_method(name: str, array: Traced, /, *args: Any, **kwargs: Any) -> Any:
    """One of the methods of `np.ndarray`."""
    if isinstance(array, Array) and name in ON_ARRAYS:
        result = ON_ARRAYS[name](array, *args, **kwargs)
        if result is not NotImplemented:
            return noting_views(result, getattr(np.ndarray, name), (array, *args), kwargs)
    if name == "copy" and not args:
        kwargs = {"order": "C", **kwargs}
    return call_implementation(getattr(np.ndarray, name), method_of(name), (array, *args), kwargs)
