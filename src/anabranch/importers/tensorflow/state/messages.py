"""Assertions and prints, which are all that a numeric graph uses strings for, and small helpers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import effects
from anabranch.arrays.arguments import product
from anabranch.arrays.control import cond
from anabranch.dataflow.nodes import Slot
from anabranch.dataflow.structured import truth
from anabranch.importers.tensorflow.state.declaring import Site, state_op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Stream = Literal["stdout", "stderr", "log(info)", "log(warning)", "log(error)"]


@dataclass(frozen=True)
class _Text:
    """A string with tensors in it, whose values are known only when it is shown."""

    pieces: list[Any]


def _pieces(value: Any) -> list[Any]:
    if isinstance(value, _Text):
        return value.pieces
    if isinstance(value, np.ndarray):
        return [" ".join(text.decode(errors="replace") for text in value.ravel())]
    return [value if isinstance(value, Tensor) else "<a list or a handle>"]


def _bracketed(data: list[Any], between: str = "") -> list[Any]:
    return [piece for value in data for piece in (f"{between}[", *_pieces(value), "]")]


@state_op("Assert", "condition: bool, data: *T ->", ignores="summarize", has_effects=True)
def assertion(condition: Tensor, data: list[Any]) -> None:
    if condition.shape not in ((), (1,)):
        raise ValueError(f"the condition must be a scalar, found shape {condition.shape}")
    pieces = _bracketed(data, " ")
    effects.check(condition, "assertion failed:" + "{}" * len(pieces), *pieces)


@state_op("StringFormat", "inputs: *T -> output: string", ignores="summarize")
def format_string(inputs: list[Any], *, template: str = "%s", placeholder: str = "%s") -> _Text:
    first, *texts = template.split(placeholder)
    if len(texts) != len(inputs):
        raise ValueError(f"the template has {len(texts)} places for {len(inputs)} inputs")
    pairs = zip(inputs, texts, strict=True)
    return _Text([first, *(piece for value, text in pairs for piece in (*_pieces(value), text))])


@state_op("PrintV2", "input: string ->", has_effects=True)
def print_text(text: Any, *, output_stream: Stream = "stderr", end: str = "\n") -> None:
    effects.print(*_pieces(text), sep="", end=end)


def _print_start(value: Any, most: int) -> None:
    """The first `most` elements, in a row. A negative number means all."""
    if not isinstance(value, Tensor):
        effects.print(*_bracketed([value]), sep="", end="")
        return
    flat = xp.reshape(value, (product(sizes(value)),))
    effects.print(flat if most < 0 else flat[:most], end="")
    if most >= 0:
        cond(sizes(flat)[0] > most, lambda: effects.print("...", end=""), lambda: None)


def _print_counter(name: str, attrs: Mapping[str, Any]) -> Slot | None:
    if attrs["first_n"] < 0:
        return None
    return Slot(name, np.dtype("int64"), (), lambda: np.zeros((), np.int64), hidden=True)


@state_op(
    "Print",
    "input: T, data: *U -> output: T",
    context="site",
    has_effects=True,
    slot=_print_counter,
)
def print_and_forward(
    value: Any,
    data: list[Any],
    *,
    site: Site,
    message: str = "",
    first_n: int = -1,
    summarize: int = 3,
) -> Any:
    def show() -> None:
        effects.print(message, end="")
        for item in data:
            _print_start(item, summarize)
        effects.print()

    if first_n < 0:
        show()
    else:
        count = site.run.store(site.node)
        cond(count.read() < first_n, show, lambda: None)
        count.write(count.read() + 1)
    return value


@state_op("ToBool", "input: T -> output: bool")
def to_bool(value: Any) -> Tensor:
    return truth(value)


@state_op("_Retval", "input: T ->", ignores="index")
def return_value(value: Any) -> None:
    """Marks a result of the function that a graph was cut from."""
