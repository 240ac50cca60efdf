"""Numbers, tensors, CSV, Base64 and compressed data, from and to strings."""

import base64
import binascii
import math
import re
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from anabranch.dataflow.halves import widened
from anabranch.dataflow.strings import Array, expect_room, is_string, strings
from anabranch.importers.tensorflow.files.attributes import (
    Repeats,
    decode_tensor,
    encode_shape,
    encode_type,
)
from anabranch.importers.tensorflow.files.schema import new_message
from anabranch.importers.tensorflow.host.declaring import (
    any_rank,
    each,
    host_op,
    raw,
    scalar_shape,
    single,
)
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.ir.types import is_bool, is_complex, is_float
from anabranch.support.errors import GraphError
from anabranch.support.limits import limit
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_INTEGER = re.compile(rb"\s*[-+]?\d+\s*")
_URL_SAFE = re.compile(rb"[\w-]*={0,2}")
_WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}


@host_op("StringToNumber", "string_tensor: string -> output: out_type=float32")
def to_number(x: Array, *, out_type: Any = np.dtype("float32")) -> Array:  # noqa: B008
    def number(text: bytes) -> float:
        with suppress(ValueError, OverflowError):
            if is_float(out_type) and b"_" not in text:
                return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
            if _INTEGER.fullmatch(text):
                return out_type.type(int(text))
        raise ValueError(f"{text!r:.80} is not a number that {out_type} can hold")

    with np.errstate(over="ignore"):
        return each(number, x).astype(out_type)


@host_op("AsString", "input: T -> output: string")
def as_string(
    x: Array,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: Literal["", " ", "+", "-", "0", "#"] = "",
) -> Array:
    options = precision, scientific, shortest, width, fill
    if is_complex(x.dtype):
        parts = (_spelt(part.ravel(), *options) for part in (x.real, x.imag))
        return strings((b"(%s,%s)" % pair for pair in zip(*parts, strict=True)), x.shape)
    return _spelt(x.astype(widened(x.dtype)), *options)


def _spelt(
    x: Array, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Array:
    expect(not (scientific and shortest), "scientific and shortest exclude each other")
    is_plain = not scientific and not shortest and precision < 0
    expect(is_plain or is_float(x.dtype), "only floats have a precision or a notation")
    expect_room(x.size * (max(width, 0) + max(precision, 0)))
    if is_bool(x.dtype):
        return each(lambda flag: b"true" if flag else b"false", x)
    letter = "g" if shortest else "e" if scientific else "f" if is_float(x.dtype) else "d"
    field = f"%{fill}{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    form = (field + ("s" if is_string(x.dtype) else letter)).encode()
    spaced = form.replace(b"%0", b"%")  # C pads no infinity or NaN with zeros
    return each(
        lambda item: (form if isinstance(item, bytes) or math.isfinite(item) else spaced) % item, x
    )


def _fields(record: bytes, delimiter: bytes, quotes: bool) -> list[bytes]:
    plain = b'[^"\n\r%s]*' if quotes else b"[^\n\r%s]*"
    either = (b'"((?:[^"]|"")*+)"|' if quotes else b"((?!))|") + b"(" + plain + b")"
    pattern = re.compile(b"(?:%s)(%s|\\Z)" % (either % re.escape(delimiter), re.escape(delimiter)))
    fields: list[bytes] = []
    at, goes_on = 0, bool(record)
    while goes_on:
        while record[at : at + 1] in (b"\n", b"\r"):
            at += 1
        if at == len(record) and not record.endswith(delimiter):
            break
        if (field := pattern.match(record, at)) is None:
            raise ValueError(f"the record {record!r:.80} has a quote or a line end out of place")
        fields.append(field[2] if field[1] is None else field[1].replace(b'""', b'"'))
        at, goes_on = field.end(), bool(field[3])
    return fields


@host_op(
    "DecodeCSV",
    "records: string, record_defaults: *OUT_TYPE -> output: *OUT_TYPE",
    lambda records, defaults, **_: [sizes(records)] * len(defaults),
)
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] = (),
) -> list[Array]:
    expect(len(raw(field_delim)) == 1, "field_delim must be one byte")
    expect(
        all(x.size <= 1 and x.ndim <= 1 for x in defaults), "a default must be one value or none"
    )
    expect(all(a < b for a, b in pairwise([-1, *select_cols])), "select_cols must rise from 0 on")
    rows = [_fields(x, raw(field_delim), use_quote_delim) for x in records.ravel().tolist()]
    if select_cols:
        rows = [[row[at] for at in select_cols if at < len(row)] for row in rows]
    for at, row in enumerate(rows):
        expect(len(row) == len(defaults), f"record {at} has {len(row)} fields, not {len(defaults)}")
    columns = []
    for at, default in enumerate(defaults):
        texts = strings(row[at] for row in rows)
        given = np.array([text not in (b"", raw(na_value)) for text in texts], bool)
        expect(default.size == 1 or bool(given.all()), f"field {at} is required, but is missing")
        column = np.resize(default, len(rows))
        is_text = is_string(default.dtype)
        column[given] = texts[given] if is_text else to_number(texts[given], out_type=default.dtype)
        columns.append(column.reshape(records.shape))
    return columns


@host_op("EncodeBase64", "input: string -> output: string")
def encode_base64(x: Array, *, pad: bool = False) -> Array:
    return each(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), x)


@host_op("DecodeBase64", "input: string -> output: string")
def decode_base64(x: Array) -> Array:
    def decoded(text: bytes) -> bytes:
        with suppress(binascii.Error):
            if _URL_SAFE.fullmatch(text) and (len(text) % 4 == 0 or b"=" not in text):
                return base64.urlsafe_b64decode(text + b"==")
        raise ValueError(f"{text!r:.80} is not Base64 of the kind that is safe for the web")

    return each(decoded, x)


def _with_a_last_axis(x: Tensor, *_: Any, **__: Any) -> list[Sequence[Any]]:
    return [(*sizes(x), None)]


@host_op("DecodeRaw", "bytes: string -> output: out_type", _with_a_last_axis)
def decode_raw(x: Array, *, out_type: Any, little_endian: bool = True) -> Array:
    texts = x.ravel().tolist()
    length = len(texts[0]) if texts else 0
    expect(all(len(text) == length for text in texts), "the strings must have one length")
    expect(not is_string(out_type), "out_type must be a type of numbers")
    expect(length % out_type.itemsize == 0, f"{length} bytes make no whole number of {out_type}")
    expect_room(length * x.size)
    stored = np.dtype("u1") if is_bool(out_type) else out_type
    numbers = np.frombuffer(b"".join(texts), stored)
    if little_endian != (sys.byteorder == "little"):
        numbers = numbers.byteswap()
    return numbers.reshape(*x.shape, length // out_type.itemsize)


@host_op(
    "DecodePaddedRaw",
    "input_bytes: string, fixed_length: int32 -> output: out_type",
    _with_a_last_axis,
    like=decode_raw,
)
def decode_padded(x: Array, fixed_length: Array, **attrs: Any) -> Array:
    length = single(fixed_length, "fixed_length")
    expect(length > 0, f"fixed_length must be positive, not {length}")
    expect_room(length * x.size)
    found = decode_raw(each(lambda text: text[:length].ljust(length, b"\0"), x), **attrs)
    return found.reshape(*x.shape, length // attrs["out_type"].itemsize)


@host_op("DecodeCompressed", "bytes: string -> output: string")
def decompress(x: Array, *, compression_type: Literal["", "ZLIB", "GZIP"] = "") -> Array:
    room, total = limit("STRING_BYTES"), 0

    def expanded(text: bytes) -> bytes:
        nonlocal total
        parts = []
        while text:
            stream = zlib.decompressobj(_WINDOW_BITS[compression_type])
            try:
                parts.append(stream.decompress(text, room + 1 - total))
            except zlib.error as error:
                raise ValueError(f"a string is not {compression_type} data: {error}") from None
            expect_room(total := total + len(parts[-1]))
            expect(stream.eof, f"the {compression_type} data ends early")
            text = stream.unused_data * (
                compression_type == "GZIP"
            )  # which may have several members
        return b"".join(parts)

    return each(expanded, x) if compression_type else x


@host_op("ParseTensor", "serialized: string -> output: out_type", any_rank)
def parse_tensor(x: Array, *, out_type: Any) -> Array:
    try:
        message = new_message("Tensor").FromString(single(x, "serialized"))
        found = decode_tensor(message, "the serialized tensor", Repeats())
    except (DecodeError, GraphError) as error:
        raise ValueError(f"the string is not a serialized tensor: {error}") from None
    expect(found.dtype == out_type, f"the serialized tensor is {found.dtype}, not {out_type}")
    return found


@host_op("SerializeTensor", "tensor: T -> serialized: string", scalar_shape)
def serialize_tensor(x: Array, *, T: Any) -> bytes:
    message = new_message("Tensor")
    message.dtype = encode_type(T)
    encode_shape(x.shape, message.tensor_shape)
    if is_string(T):
        expect_room(sum(map(len, x.flat)))
        message.string_val.extend(x.flat)
    else:
        message.tensor_content = x.tobytes()
    return message.SerializeToString()
