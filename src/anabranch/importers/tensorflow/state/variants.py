"""Values of TensorFlow's variant type: their make-up, their arithmetic, and Optionals.

A variant is a `Composite`, whose parts are found by path. A tensor within one has its dtype and
rank as its path, so variants that hold different things can share a branch's result or a list, as
they do in TensorFlow's gradients.

    a list        length; shape, rank: each size plus 1, or 0; items, *path: a List of that part;
                  capacity: the most elements plus 1, or 0
    an optional   present; value, i, *path: that part of component i
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control import cond, fori_loop
from anabranch.arrays.effects import require
from anabranch.dataflow.values import Composite, Path
from anabranch.importers.tensorflow.files.records import VARIANT, Shape
from anabranch.importers.tensorflow.state.declaring import state_op
from anabranch.ir.types import ListType, TensorType
from anabranch.support.errors import ExecutionError, UnsupportedError
from anabranch.tracing.lists import List
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, known_value, to_tensor

Parts = Mapping[Path, Any]
CAPACITY = ("capacity",)
_PRESENT = ("present",)


def parts_of(value: Any) -> Parts:
    if isinstance(value, Composite):
        return value.parts()
    if not isinstance(value, Tensor):
        raise UnsupportedError("a list or an optional of handles is not implemented")
    return {(TensorType(value.dtype, (None,) * value.ndim),): value}


def under(prefix: Path, parts: Parts) -> dict[Path, Any]:
    return {path[len(prefix) :]: x for path, x in parts.items() if path[: len(prefix)] == prefix}


def tensor_among(parts: Parts, dtype: Any, rank: int | None) -> Any:
    """The part that holds tensors of this type, or None."""
    found = [
        part
        for (key, *_), part in parts.items()
        if isinstance(key, TensorType) and key.dtype == dtype and rank in (None, key.rank)
    ]
    if len(found) > 1:
        raise UnsupportedError("the rank of this element must be known when compiling")
    return found[0] if found else None


@state_op("OptionalNone", "-> optional: variant")
def no_value() -> Composite:
    return Composite({})


@state_op("OptionalFromValue", "components: *Toutput_types -> optional: variant")
def from_value(components: list[Any]) -> Composite:
    parts = {
        ("value", at, *path): part
        for at, component in enumerate(components)
        for path, part in parts_of(component).items()
    }
    return Composite(parts | {_PRESENT: to_tensor(np.True_)})


@state_op("OptionalHasValue", "optional: variant -> has_value: bool")
def has_value(optional: Composite) -> Tensor:
    return optional.parts().get(_PRESENT, to_tensor(np.False_))


@state_op("OptionalGetValue", "optional: variant -> components: *output_types")
def get_value(
    optional: Composite, *, output_types: list[Any], output_shapes: list[Shape]
) -> list[Any]:
    present, message = has_value(optional), "the optional has no value"
    if known_value(present) is not None and not present:
        raise ExecutionError(message)
    components = []
    for at, (dtype, shape) in enumerate(zip(output_types, output_shapes, strict=True)):
        parts = under(("value", at), optional.parts())
        if dtype == VARIANT:
            components.append(Composite(parts))
            continue
        tensor = tensor_among(parts, dtype, None if shape is None else len(shape))
        if tensor is None:
            raise ExecutionError(f"the optional has no {dtype} of shape {shape}")
        components.append(require(present, tensor, message))
    return components


def zeros_like(variant: Composite) -> Composite:
    parts = _unlimited(variant)
    return Composite({p: _zeros(x) if _is_payload(p) else x for p, x in parts.items()})


def add_all(*variants: Composite) -> Composite:
    if len(variants) == 1:
        return variants[0]
    total: dict[Path, Any] = {}
    for variant in variants:
        for path, part in _unlimited(variant).items():
            combine = xp.add if _is_payload(path) else _larger
            total[path] = _combined(combine, total[path], part) if path in total else part
    return Composite(total)


def _unlimited(variant: Composite) -> Parts:
    """As in TensorFlow, a list that arithmetic makes may grow without limit."""
    return {path: part for path, part in variant.parts().items() if path[-1:] != CAPACITY}


def _is_payload(path: Path) -> bool:
    """Whether a part holds the user's numbers, and not a length, a shape or a flag."""
    return isinstance(path[-1], TensorType)


def _larger(first: Tensor, second: Tensor) -> Tensor:
    return first | second if first.dtype == bool else xp.maximum(first, second)


def _zeros(part: Any) -> Any:
    if isinstance(part, Tensor):
        return xp.zeros_like(part)
    if part.element_type is None:
        return part

    def step(at: Tensor, result: List) -> List:
        return cond(part.has(at), lambda: result.set(at, _zeros(part.get(at))), lambda: result)

    return fori_loop(0, part.length(), step, List.empty())


def _combined(combine: Callable[[Tensor, Tensor], Tensor], first: Any, second: Any) -> Any:
    """An element that one list lacks, or a blank that stands for none, leaves the other's."""
    if isinstance(first, Tensor):
        if first.ndim == 0 or (first.shape == second.shape and None not in first.shape):
            return combine(first, second)
        is_blank = [
            reduce(xp.logical_or, [xp.equal(n, 0) for n in sizes(x)]) for x in (first, second)
        ]
        return cond(
            is_blank[0],
            lambda: second,
            lambda: cond(is_blank[1], lambda: first, lambda: combine(first, second)),
        )
    if not isinstance(second.element_type, TensorType | ListType):
        return first
    if first.element_type is None:
        return second

    def step(at: Tensor, result: List) -> List:
        def added() -> List:
            item = second.get(at)
            both = cond(
                first.has(at), lambda: _combined(combine, first.get(at), item), lambda: item
            )
            return result.set(at, both)

        return cond(second.has(at), added, lambda: result)

    return fori_loop(0, second.length(), step, first)


VARIANT_FORMS: dict[str, Callable[..., Any]] = {
    "ZerosLike": zeros_like,
    "AddN": lambda variants: add_all(*variants),
    "StopGradient": lambda variant: variant,
}
