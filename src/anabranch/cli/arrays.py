"""Arrays as the command line reads and writes them."""

from __future__ import annotations

import ast
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from tokenize import TokenError
from typing import Any

import numpy as np

from anabranch.cli.interface import Interface, Port
from anabranch.dataflow.compiling import Array
from anabranch.drawing.picture import type_text
from anabranch.support.files import write_whole


def read_feeds(interface: Interface, given: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """The values by tensor name. Raises, with a list of the inputs, if one is missing."""
    ports = [interface.input_named(name) for name, _ in given]
    feeds: dict[str, Any] = {}
    for port, (_, text) in zip(ports, given, strict=True):
        if port.tensor.name in feeds:
            raise ValueError(f"{port.name!r} is fed twice")
        feeds[port.tensor.name] = _value(port, text)
    unfed = interface.inputs(port.tensor for port in ports)
    if missing := [repr(port.name) for port in unfed if not port.is_optional]:
        raise ValueError(
            f"the model needs a --feed for {', '.join(missing)}. {interface.listing()}"
        )
    return feeds | {port.tensor.name: port.default for port in unfed if port.default is not None}


def _value(port: Port, text: str) -> Any:
    if text.lower().endswith(".npy"):
        with open(text, "rb") as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except (ValueError, SyntaxError, TokenError, OverflowError) as error:
                raise ValueError(f"{text} is not an array saved by numpy.save: {error}") from None
    takes_text = port.tensor.dtype == np.dtype(object)
    for parse in (json.loads, ast.literal_eval, float):
        try:
            array = np.array(parse(text))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
        if not takes_text or array.dtype.kind in "SU":
            return array
    if takes_text:
        return text
    raise ValueError(
        f"the feed for {port.name!r}, {text!r}, is neither a .npy file nor a literal such as 3,"
        " true or [[1, 2.5], [3, 4]]"
    )


def describe(name: str, array: Array) -> str:
    return f"{name}  {type_text(array.dtype, array.shape)}"


def write_npz(path: str, arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` would take an output called `file` for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                plain = array.astype(bytes) if array.dtype == object else array
                np.lib.format.write_array(member, plain, allow_pickle=False)
    write_whole(path, buffer.getvalue())
