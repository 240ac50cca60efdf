"""Assertions and prints, and small helpers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import effects
from anabranch.arrays.arguments import product
from anabranch.arrays.control import cond
from anabranch.dataflow.nodes import Slot
from anabranch.dataflow.strings import STRING, is_string
from anabranch.dataflow.structured import truth
from anabranch.importers.tensorflow.state.declaring import Site, state_op
from anabranch.support.errors import ExecutionError
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Stream = Literal["stdout", "stderr", "log(info)", "log(warning)", "log(error)"]


@dataclass(frozen=True)
class _Text:
    """A string with tensors in it, whose values are known only when it is shown."""

    pieces: list[Any]


@dataclass(frozen=True)
class _Strings:
    """A tensor of strings that are known only when they are shown."""

    tensor: Tensor


def _spelt(array: np.ndarray) -> str:
    return " ".join(text.decode(errors="replace") for text in array.ravel())


def _pieces(site: Site, at: int, value: Any) -> list[Any]:
    """The input at this position, as text and tensors."""
    if isinstance(value, _Text):
        return value.pieces
    if not isinstance(value, Tensor):
        return ["<a list or a handle>"]
    if not is_string(site.node.inputs[at].dtype):
        return [value]
    known = site.run.host.known(value, STRING)
    return [_Strings(value) if known is None else _spelt(known)]


def _on_host(site: Site, pieces: list[Any], show: Callable[[str], None]) -> None:
    inputs = [
        (x.tensor, STRING) if isinstance(x, _Strings) else (x, x.dtype)
        for x in pieces
        if not isinstance(x, str)
    ]

    def call(*arrays: np.ndarray) -> list[Any]:
        texts = (_spelt(x) if is_string(x.dtype) else str(x) for x in arrays)
        show("".join(x if isinstance(x, str) else next(texts) for x in pieces))
        return []

    site.run.host.call(call, inputs, [], is_pure=False)


def _print(site: Site, pieces: list[Any]) -> None:
    if any(isinstance(x, _Strings) for x in pieces):
        _on_host(site, pieces, partial(print, end=""))
    else:
        effects.print(*pieces, sep="", end="")


def _fail(text: str) -> None:
    raise ExecutionError(f"assertion failed:{text}")


@state_op(
    "Assert", "condition: bool, data: *T ->", context="site", ignores="summarize", has_effects=True
)
def assertion(condition: Tensor, data: list[Any], *, site: Site) -> None:
    if condition.shape not in ((), (1,)):
        raise ValueError(f"the condition must be a scalar, found shape {condition.shape}")
    pieces = [x for at, item in enumerate(data, 1) for x in (" [", *_pieces(site, at, item), "]")]
    if any(isinstance(x, _Strings) for x in pieces):
        cond(condition, lambda: None, lambda: _on_host(site, pieces, _fail))
    else:
        effects.check(condition, "assertion failed:" + "{}" * len(pieces), *pieces)


@state_op("StringFormat", "inputs: *T -> output: string", context="site", ignores="summarize")
def format_string(
    inputs: list[Any], *, site: Site, template: str = "%s", placeholder: str = "%s"
) -> _Text:
    first, *texts = template.split(placeholder)
    if len(texts) != len(inputs):
        raise ValueError(f"the template has {len(texts)} places for {len(inputs)} inputs")
    pieces = (x for at, item in enumerate(inputs) for x in (*_pieces(site, at, item), texts[at]))
    return _Text([first, *pieces])


@state_op("PrintV2", "input: string ->", context="site", has_effects=True)
def print_text(text: Any, *, site: Site, output_stream: Stream = "stderr", end: str = "\n") -> None:
    _print(site, [*_pieces(site, 0, text), end])


def _print_start(site: Site, at: int, value: Any, most: int) -> None:
    """The first `most` elements, in a row. A negative number means all."""
    if not isinstance(value, Tensor) or is_string(site.node.inputs[at].dtype):
        _print(site, ["[", *_pieces(site, at, value), "]"])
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
        for at, item in enumerate(data, 1):
            _print_start(site, at, item, summarize)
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
