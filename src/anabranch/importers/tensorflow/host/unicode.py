"""Between strings and their code points."""

import codecs
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from anabranch.arrays.arguments import product
from anabranch.dataflow.strings import Array, strings
from anabranch.importers.tensorflow.host.declaring import (
    flat,
    host_op,
    row_edges,
    row_splits,
    rows_of,
)
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Errors = Literal["strict", "replace", "ignore"]
Encoding = Literal["UTF-8", "UTF-16-BE", "UTF-32-BE"]
InputEncoding = Literal[
    "UTF-8", "utf-8", "UTF8", "utf8", "UTF-16-BE", "UTF-16-LE", "UTF-32-BE", "UTF-32-LE",
    "ISO-8859-1", "latin1", "US-ASCII",
]  # fmt: skip

_REPLACEMENT = 0xFFFD
_CODE_POINT = np.dtype("<i4")  # an array of them is text in UTF-32-LE
_POINTS = "input: string -> row_splits: Tsplits=int64, char_values: int32"


def _options(
    *,
    input_encoding: InputEncoding,
    errors: Errors = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
) -> None:
    """The attributes of the ops that decode."""


def _characters(text: bytes, encoding: str) -> list[tuple[int, int]]:
    """Each code point and where it starts. What cannot be decoded is -1."""
    decode, view = codecs.getdecoder(encoding), memoryview(text)
    found, position = [], 0
    while position < len(text):
        # A piece at a time, since an error holds a copy of all that it was given.
        piece = view[position : position + 256]
        try:
            sound, skipped = decode(piece)[0], 0
        except UnicodeDecodeError as error:
            is_cut = error.start > 0 and position + len(piece) < len(text)
            sound, skipped = (
                decode(piece[: error.start])[0],
                0 if is_cut else error.end - error.start,
            )
        for character in sound:
            found.append((ord(character), position))
            position += len(character.encode(encoding))
        if skipped:
            found.append((-1, position))
            position += skipped
    return found


def _decoded(x: Array, **attrs: Any) -> list[list[tuple[int, int]]]:
    lowest = 0x20 if attrs["replace_control_characters"] else 0

    def points(text: bytes) -> list[tuple[int, int]]:
        found = _characters(text, attrs["input_encoding"])
        if attrs["errors"] == "replace":
            return [(attrs["replacement_char"] if c < lowest else c, at) for c, at in found]
        sound = [(c, at) for c, at in found if c >= lowest]
        if attrs["errors"] == "strict" and len(sound) < len(found):
            raise ValueError(f"{text!r:.80} is not valid {attrs['input_encoding']}")
        return sound

    return [*map(points, x.ravel().tolist())]


def _shapes(x: Tensor, **_: Any) -> list[Sequence[Any]]:
    return [(product(sizes(x)) + 1,), (None,), (None,)]


@host_op(
    "UnicodeDecodeWithOffsets", f"{_POINTS}, char_to_byte_starts: int64", _shapes, like=_options
)
def decode_with_offsets(x: Array, **attrs: Any) -> tuple[list[int], Array, Array]:
    rows = _decoded(x, **attrs)
    pairs = np.array(flat(rows), np.int64).reshape(-1, 2)
    return row_splits(rows), pairs[:, 0], pairs[:, 1]


@host_op("UnicodeDecode", _POINTS, lambda x, **_: _shapes(x)[:2], like=_options)
def decode(x: Array, **attrs: Any) -> Any:
    if not attrs["replace_control_characters"]:
        encoding = attrs["input_encoding"]
        try:
            rows = [text.decode(encoding) for text in x.ravel().tolist()]
            return row_splits(rows), np.frombuffer(
                codecs.utf_32_le_encode("".join(rows))[0], _CODE_POINT
            )
        except UnicodeDecodeError:
            pass  # only bad text needs a look at each character
    return decode_with_offsets(x, **attrs)[:2]


def _encoded(points: list[int], encoding: str, errors: str, replacement: int) -> bytes:
    def character(point: int) -> str:
        if 0 <= point < 0xD800 or 0xE000 <= point <= 0x10FFFF:
            return chr(point)
        expect(errors != "strict", f"{point} is not a code point")
        return chr(replacement) if errors == "replace" else ""

    try:
        return "".join(map(chr, points)).encode(encoding)
    except ValueError:  # a surrogate, or no code point at all
        return "".join(map(character, points)).encode(encoding)


@host_op(
    "UnicodeEncode",
    "input_values: int32, input_splits: Tsplits=int64 -> output: string",
    lambda _, splits, **__: [(product(sizes(splits)) - 1,)],
)
def encode(
    values: Array,
    splits: Array,
    *,
    output_encoding: Encoding,
    errors: Errors = "replace",
    replacement_char: int = _REPLACEMENT,
) -> Array:
    try:
        whole = codecs.utf_32_le_decode(values.astype(_CODE_POINT).tobytes(), "strict", True)[0]
    except UnicodeDecodeError:  # a surrogate, or no code point at all
        rows = rows_of(values, splits)
        return strings(_encoded(row, output_encoding, errors, replacement_char) for row in rows)
    bounds = pairwise(row_edges(values, splits))
    return strings([whole[start:end].encode(output_encoding) for start, end in bounds])


@host_op("UnicodeTranscode", "input: string -> output: string")
def transcode(
    x: Array,
    *,
    input_encoding: InputEncoding,
    output_encoding: Encoding,
    errors: Errors = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
) -> Array:
    rows = _decoded(
        x,
        input_encoding=input_encoding,
        errors=errors,
        replacement_char=replacement_char,
        replace_control_characters=replace_control_characters,
    )
    texts = (_encoded([c for c, _ in row], output_encoding, "strict", 0) for row in rows)
    return strings(texts, x.shape)
