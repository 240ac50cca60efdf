"""Calls of Python. Like those of C, only the CPU can make them, and no file can hold them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import Fault, Primitive, always
from anabranch.ir.types import ALL_DTYPES, TensorType
from anabranch.primitives.composite import composite
from anabranch.primitives.external import DECLINED, external, external_effect, no_derivative
from anabranch.primitives.rules import common_dtype
from anabranch.primitives.special import special
from anabranch.tracing.promotion import weak_fits
from anabranch.tracing.recording import calls_user_code
from anabranch.tracing.tensor import has_rules_of_its_own

Array = np.ndarray[Any, Any]
Keep = Callable[[Any], None]

_WRONG_KIND = Fault("{} must return {}, but returned {}", TypeError)
_TOO_LARGE = Fault("{} must return {}, but returned an int that does not fit", OverflowError)
_WRONG_SHAPE = Fault("{} must return {}, but returned shape {}", ValueError)


@dataclass(frozen=True, eq=False, repr=False)
class PythonFunction:
    """The attribute `target` of a callback. `name` is what errors call it."""

    fn: Callable[..., Any]
    name: str
    results: tuple[TensorType, ...]  # with None for an unknown size
    lends: bool = False  # whether it returns one object, whose `id` is the result, for this run
    raises: type[BaseException] | None = None  # if that is all that it ever does

    def __repr__(self) -> str:
        return self.name

    @calls_user_code
    def __call__(self, arrays: Sequence[Array], keep: Keep | None = None) -> list[Array]:
        """The results, checked. They may share memory with what `fn` keeps."""
        found = self.fn(*arrays)
        if self.lends:
            assert keep is not None, "only an engine can keep an object until the run ends"
            keep(found)
            found = [id(found)]
        if not self.results:
            return []
        if not isinstance(found, (list, tuple)) or len(found) != len(self.results):
            raise _WRONG_KIND(self.name, f"{len(self.results)} values", _describe(found))
        return [*map(self._checked, found, self.results)]

    def _checked(self, item: Any, type_: TensorType) -> Array:
        is_ready = type(item) is np.ndarray and item.dtype == type_.dtype
        array = item if is_ready else self._converted(item, type_)
        if array.shape != type_.shape and not _fits(array.shape, type_.shape):
            raise _WRONG_SHAPE(self.name, type_, array.shape)
        return array

    def _converted(self, item: Any, type_: TensorType) -> Array:
        try:
            array = np.asarray(item)
            if array.dtype != type_.dtype and _adopts(item, array, type_.dtype):
                array = np.asarray(item, type_.dtype)
        except OverflowError:
            raise _TOO_LARGE(self.name, type_) from None
        except ValueError as error:
            raise _WRONG_KIND(self.name, type_, f"{_describe(item)}: {error}") from None
        if array.dtype != type_.dtype or has_rules_of_its_own(item):
            raise _WRONG_KIND(self.name, type_, _describe(item))
        return array


def _fits(shape: tuple[int, ...], declared: tuple[Any, ...]) -> bool:
    if len(shape) != len(declared):
        return False
    for axis, size in enumerate(declared):  # noqa: SIM110 (a generator takes three times as long)
        if size is not None and size != shape[axis]:
            return False
    return True


def _adopts(item: Any, array: Array, dtype: np.dtype[Any]) -> bool:
    """Python's numbers and lists take any dtype that holds their kind. Arrays keep their own."""
    if isinstance(item, np.generic) or not isinstance(item, int | float | complex | list | tuple):
        return array.dtype.newbyteorder("=") == dtype
    return not array.size or (array.dtype in ALL_DTYPES and weak_fits(array.dtype, dtype))


def _describe(item: Any) -> str:
    kind = type(item).__name__
    if isinstance(item, list | tuple):
        return f"a {kind} of {len(item)}"
    return f"{kind} of {item.dtype}" if hasattr(item, "dtype") else kind


def _callback_types(*operands: Value, target: PythonFunction) -> Sequence[TensorType]:
    for operand in operands:
        common_dtype(target.name, [operand], ALL_DTYPES)
    return target.results


def _callback(*arrays: Array, target: PythonFunction, keep: Keep | None = None) -> list[Array]:
    results = target([np.array(array, order="C") for array in arrays], keep)
    return [np.array(result, order="C") for result in results]


# callback(*operands; target) hands private copies of its operands to a Python function.
callback = Primitive(
    "callback",
    _callback_types,
    _callback,
    derivative=no_derivative,
    may_fail=always,
    declines=DECLINED,
    effect=True,
    multiple_results=True,
)


def is_foreign(node: Node) -> bool:
    """Whether it cannot do without this process."""
    if node.primitive is composite:
        return not node.attrs["target"].is_portable
    return node.primitive in (callback, external, external_effect, special)
