"""Assertions and prints, and small helpers."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from anabranch.arrays import effects
from anabranch.arrays.control import cond
from anabranch.dataflow.nodes import Slot
from anabranch.dataflow.strings import STRING, Array, is_string
from anabranch.dataflow.structured import truth
from anabranch.importers.tensorflow.ops.registry import OPS
from anabranch.importers.tensorflow.state import summaries
from anabranch.importers.tensorflow.state.declaring import TRAITS, Site, state_op
from anabranch.support.errors import ExecutionError
from anabranch.tracing.tensor import Tensor

Stream = Literal["stdout", "stderr", "log(info)", "log(warning)", "log(error)"]


@dataclass(frozen=True)
class _Text:
    """A string with tensors in it, whose values are known only when it is shown."""

    pieces: list[Any]


@dataclass(frozen=True)
class _Shown:
    """A tensor in a text, and how to spell its value."""

    tensor: Tensor
    dtype: Any
    spell: Callable[[Array], str]


def _plainly(array: Array) -> str:
    if not is_string(array.dtype):
        return str(array)
    return " ".join(text.decode(errors="replace") for text in array.ravel())


def _pieces(site: Site, at: int, value: Any, spell: Callable[[Array], str] = _plainly) -> list[Any]:
    """The input at this position, as text and tensors."""
    if isinstance(value, _Text):
        return value.pieces
    if not isinstance(value, Tensor):
        return ["<a list or a handle>"]
    if not is_string(site.node.inputs[at].dtype):
        return [_Shown(value, value.dtype, spell)]
    known = site.run.host.known(value, STRING)
    return [_Shown(value, STRING, spell) if known is None else spell(known)]


def _without_host(pieces: list[Any]) -> list[Any] | None:
    """What a check or a print of the IR can show, which is all but strings."""
    if any(isinstance(x, _Shown) and is_string(x.dtype) for x in pieces):
        return None
    return [x.tensor if isinstance(x, _Shown) else x for x in pieces]


def _on_host(
    site: Site, pieces: list[Any], use: Callable[[str], Any], results: Sequence[Any] = ()
) -> list[Tensor]:
    def call(*arrays: Array) -> list[Any]:
        values = iter(arrays)
        text = "".join(x.spell(next(values)) if isinstance(x, _Shown) else x for x in pieces)
        return use(text) or []

    inputs = [(x.tensor, x.dtype) for x in pieces if isinstance(x, _Shown)]
    return site.run.host.call(call, inputs, results, is_pure=False)


def _print(site: Site, pieces: list[Any], stream: str) -> None:
    """A program that may be exported or transformed gets `ab.print` in place of a callback."""
    if site.run.host.is_embedded and (plain := _without_host(pieces)) is not None:
        effects.print(*plain, sep="", end="")
    else:
        _on_host(site, pieces, partial(_write, "stdout" if stream == "stdout" else "stderr"))


def _write(stream: str, text: str) -> None:
    readable = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    print(readable, end="", file=getattr(sys, stream), flush=True)


def _fail(text: str) -> None:
    raise ExecutionError(f"assertion failed:{text}")


@state_op(
    "Assert", "condition: bool, data: *T ->", context="site", ignores="summarize", has_effects=True
)
def assertion(condition: Tensor, data: list[Any], *, site: Site) -> None:
    if condition.shape not in ((), (1,)):
        raise ValueError(f"the condition must be a scalar, found shape {condition.shape}")
    pieces = [x for at, item in enumerate(data, 1) for x in (" [", *_pieces(site, at, item), "]")]
    if (plain := _without_host(pieces)) is None:
        cond(condition, list, lambda: _on_host(site, pieces, _fail))
    else:
        effects.check(condition, "assertion failed:" + "{}" * len(plain), *plain)


def _formatted(
    inputs: list[Any],
    *,
    site: Site,
    template: str = "%s",
    placeholder: str = "%s",
    summarize: int = 3,
) -> _Text:
    first, *texts = template.split(placeholder)
    if len(texts) != len(inputs):
        raise ValueError(f"the template has {len(texts)} places for {len(inputs)} inputs")
    spell, pieces = partial(summaries.both_ends, count=summarize), [first]
    for at, item in enumerate(inputs):
        pieces += [*_pieces(site, at, item, spell), texts[at]]
    return _Text(pieces)


@state_op(
    "StringFormat", "inputs: *T -> output: string", context="site", like=_formatted, on_host=True
)
def format_string(inputs: list[Any], *, site: Site, **attrs: Any) -> Tensor:
    def encoded(text: str) -> list[bytes]:
        return [text.encode(errors="surrogateescape")]

    return _on_host(site, _formatted(inputs, site=site, **attrs).pieces, encoded, [((), STRING)])[0]


# Where only a print or an assertion reads the string, it is never made, so they can be exported.
SHOWN_FORMAT = replace(OPS["StringFormat"], name="StringFormat to show", function=_formatted)
TRAITS[SHOWN_FORMAT.name] = {}


@state_op("PrintV2", "input: string ->", context="site", has_effects=True, prints=True)
def print_text(text: Any, *, site: Site, output_stream: Stream = "stderr", end: str = "\n") -> None:
    _print(site, [*_pieces(site, 0, text), end], output_stream)


def _print_counter(name: str, attrs: Mapping[str, Any]) -> Slot | None:
    if attrs["first_n"] < 0:
        return None
    return Slot(name, np.dtype("int64"), (), lambda: np.zeros((), np.int64), hidden=True)


@state_op(
    "Print",
    "input: T, data: *U -> output: T",
    context="site",
    has_effects=True,
    prints=True,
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
        spell, pieces = partial(summaries.start, count=summarize), [message]
        for at, item in enumerate(data, 1):
            pieces += ["[", *_pieces(site, at, item, spell), "]"]
        _print(site, [*pieces, "\n"], "stderr")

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
