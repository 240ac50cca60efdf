"""Arrays as the command line reads and writes them."""

from __future__ import annotations

import ast
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from anabranch.cli.interface import Interface, Port
from anabranch.cli.terminal import say
from anabranch.dataflow.compiling import Array
from anabranch.dataflow.halves import widened
from anabranch.dataflow.strings import STRING, is_string
from anabranch.drawing.picture import type_text
from anabranch.ir.types import ALL_DTYPES, is_bool, is_float
from anabranch.support.files import write_whole


def read_feeds(interface: Interface, given: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """The values by tensor name. An archive without a name gives all its arrays."""
    feeds: dict[str, Any] = {}
    for name, text in given:
        values = {name: _value(interface.input_named(name), text)} if name else _archive(text)
        for key, value in values.items():
            port = interface.input_named(key)
            if port.tensor.name in feeds:
                raise ValueError(f"{port.name!r} is fed twice")
            feeds[port.tensor.name] = value
    return feeds


def with_missing_feeds(
    interface: Interface, feeds: dict[str, Any], length: int | None
) -> dict[str, Any]:
    """Raises, with a list of the inputs, if one has no default and cannot be made up.

    That takes a `length`, for the sizes that are unknown.
    """
    unfed = interface.inputs(map(interface.table.tensor, feeds))
    missing = [port for port in unfed if not port.is_optional]
    if lacking := [repr(port.name) for port in missing if not length or port.shape is None]:
        raise ValueError(
            f"the model needs a --feed for {', '.join(lacking)}. {interface.listing()}"
        )
    defaults = {port.tensor.name: port.default for port in unfed if port.default is not None}
    return feeds | defaults | {port.tensor.name: _made_up(port, length or 1) for port in missing}


def _made_up(port: Port, length: int) -> Array:
    """The first of several axes is taken for the batch."""
    dtype, declared = port.tensor.dtype, port.shape or ()
    shape = [length if size is None else size for size in declared]
    if len(declared) > 1 and declared[0] is None:
        shape[0] = 1
    if widened(dtype) not in (*ALL_DTYPES, STRING):
        raise ValueError(f"{port.name!r} is a {dtype}, which cannot be fed")
    array = (
        np.full(shape, b"", STRING)
        if dtype == STRING
        else np.full(shape, not is_bool(dtype), dtype)
    )
    if is_float(widened(dtype)):
        array[...] = np.random.default_rng(0).random(shape)
    say(f"Made up {describe(port.name, array)}")
    return array


def _archive(path: str) -> dict[str, Array]:
    with open(path, "rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (ValueError, SyntaxError, TokenError, OverflowError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not an archive saved by numpy.savez: {error}") from None


def _one_string(port: Port, text: str | bytes) -> Array:
    """As a batch of one, if the input has axes."""
    return np.array(text, STRING).reshape([1] * len(port.shape or ()))


def _value(port: Port, text: str) -> Any:
    takes_text = is_string(port.tensor.dtype)
    if takes_text and text.startswith("@"):
        return _one_string(port, Path(text[1:]).read_bytes())
    if text.lower().endswith(".npz"):
        arrays = _archive(text)
        if port.name not in arrays and len(arrays) != 1:
            raise ValueError(f"{text} has no array {port.name!r}, only {', '.join(arrays)}")
        return arrays.get(port.name, next(iter(arrays.values())))
    if text.lower().endswith(".npy"):
        with open(text, "rb") as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except (ValueError, SyntaxError, TokenError, OverflowError) as error:
                raise ValueError(f"{text} is not an array saved by numpy.save: {error}") from None
    for parse in (json.loads, ast.literal_eval, float):
        try:
            array = np.array(parse(text))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            continue
        if array.dtype.kind in "SU" and not array.ndim and takes_text:
            return _one_string(port, array.item())
        if not takes_text or array.dtype.kind in "SU" or array.ndim:
            return array
    if takes_text:
        return _one_string(port, text)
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
                plain = array.astype(bytes) if is_string(array.dtype) else array
                if is_string(array.dtype) and plain.tolist() != array.tolist():
                    raise ValueError(
                        f"a string of {name!r} ends in a zero byte, which NumPy's files lose."
                        " Print it, or run the model from Python."
                    )
                np.lib.format.write_array(member, plain, allow_pickle=False)
    write_whole(path, buffer.getvalue())
