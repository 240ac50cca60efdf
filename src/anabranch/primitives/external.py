"""Calls of C functions. Both engines call the same address, so they agree to the bit."""

from __future__ import annotations

import ctypes
import enum
import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from anabranch.ir.graph import Value
from anabranch.ir.primitive import Primitive, always
from anabranch.ir.types import INDEX, TensorType, common_shape
from anabranch.primitives.derivatives import Refusal
from anabranch.primitives.rules import concrete_shape, shape_from
from anabranch.support.libraries import address_of, capsule_pointer

Array = np.ndarray[Any, Any]

GLOBAL_STREAM = 1  # the handle of the generator behind the functions of `np.random`
PYTHONS_STREAM = 2  # and of the one behind those of `random`
# As a function's module: the symbol is a method of the generator, which native code has a copy of.
METHOD = "<method>"
DECLINED = {"batching": "it is called for each element", "export": "it calls into this process"}


class Pass(enum.Enum):
    """How an operand reaches a C function."""

    VALUE = enum.auto()  # a scalar, or one element for each call
    READ = enum.auto()  # a pointer to its elements, in row-major order
    WRITE = enum.auto()  # a pointer to a copy, which is a result afterwards
    STREAM = enum.auto()  # the `bitgen_t` of the NumPy generator with this handle, under its lock


@dataclass(frozen=True)
class CFunction:
    """The attribute `target` of an external call. `name` is what errors call it."""

    name: str
    module: str
    symbol: str
    passing: tuple[Pass, ...]
    returns: np.dtype[Any] | None = None

    def __str__(self) -> str:
        return self.name


def object_of(handle: int) -> Any:
    """The generator whose `id` this is. It has to be alive."""
    if handle == GLOBAL_STREAM:
        return np.random.random.__self__  # type: ignore[attr-defined]
    if handle == PYTHONS_STREAM:
        return random.random.__self__  # type: ignore[attr-defined]
    return ctypes.cast(handle, ctypes.py_object).value


def bit_generator_of(handle: int) -> Any:
    owner = object_of(handle)
    return owner.bit_generator if isinstance(owner, np.random.Generator) else owner._bit_generator


def state_address(bit_generator: Any) -> int:
    return capsule_pointer(bit_generator.capsule, b"BitGenerator")


def _external_types(*inputs: Value, target: CFunction) -> list[TensorType]:
    shape = shape_from(inputs[len(target.passing) :])
    written = []
    for how, operand in zip(target.passing, inputs, strict=False):
        if how is Pass.STREAM and operand.type != INDEX:
            raise TypeError(f"a generator's handle is an int64 scalar, found {operand.type}")
        if how is Pass.VALUE and operand.tensor_type.rank:
            common_shape(shape, operand.tensor_type.shape)
        written += [operand.tensor_type] if how is Pass.WRITE else []
    return written if target.returns is None else [TensorType(target.returns, shape), *written]


@cache
def _callable(target: CFunction, dtypes: tuple[np.dtype[Any], ...]) -> Any:
    params = [
        np.ctypeslib.as_ctypes_type(dtype) if how is Pass.VALUE else ctypes.c_void_p
        for how, dtype in zip(target.passing, dtypes, strict=True)
    ]
    returns = None if target.returns is None else np.ctypeslib.as_ctypes_type(target.returns)
    return ctypes.CFUNCTYPE(returns, *params)(address_of(target.module, target.symbol))


def _drawn_in_python(target: CFunction, operands: Sequence[Array], shape: tuple[int, ...]) -> Array:
    method = getattr(object_of(int(operands[0])), target.symbol)
    parameters = [x[()] for x in operands[1:]]
    found = method(*parameters, size=shape) if shape else method(*(x.item() for x in parameters))
    return np.asarray(found, target.returns)


def _external(*inputs: Array, target: CFunction) -> Sequence[Array]:
    shape = concrete_shape(inputs[len(target.passing) :])
    if target.module == METHOD:
        return [_drawn_in_python(target, inputs[: len(target.passing)], shape)]
    function = _callable(target, tuple(x.dtype for x in inputs[: len(target.passing)]))
    columns, alive, written = [], [], []
    with ExitStack() as locks:
        for how, x in zip(target.passing, inputs, strict=False):
            if how is Pass.STREAM:
                alive.append(bit_generator_of(int(x)))
                locks.enter_context(alive[-1].lock)
                x = np.array(state_address(alive[-1]))
            elif how is not Pass.VALUE:
                alive.append(np.array(x, order="C", copy=how is Pass.WRITE or None))
                written += alive[-1:] if how is Pass.WRITE else []
                x = np.array(alive[-1].ctypes.data)
            columns.append(np.broadcast_to(x, shape).ravel().tolist() if shape else [x.item()])
        found = list(map(function, *columns))
    if target.returns is None:
        return written
    return [np.array(found, target.returns).reshape(shape), *written]


def no_derivative(attrs: dict[str, Any]) -> Refusal:
    return Refusal(
        f"{attrs['target']} has no derivative by its arguments. Put ab.stop_gradient on them, or"
        " give it one with ab.custom_jvp or ab.custom_vjp."
    )


def _define(name: str, effect: bool) -> Primitive:
    return Primitive(
        name,
        _external_types,
        _external,
        derivative=no_derivative,
        may_fail=always,
        declines=DECLINED,
        size_count=lambda node: len(node.inputs) - len(node.attrs["target"].passing),
        effect=effect,
        multiple_results=True,
    )


# external(*operands, *sizes; target) makes one call for each index of the shape `sizes`, in
# row-major order. It gives what they return, if anything, and then the operands that they wrote.
external = _define("external", effect=False)
external_effect = _define("external_effect", effect=True)  # the same, if it draws from a stream
