"""Types, shapes, tensors and attributes, from their protobuf messages to Python and back."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from anabranch.dataflow.halves import bfloat16, is_half
from anabranch.importers.tensorflow.files.records import (
    STRING,
    AttributeName,
    ChangedAttributes,
    DataType,
    FunctionName,
    OpaqueType,
    Shape,
)
from anabranch.importers.tensorflow.files.schema import REFERENCE_OFFSET, TYPE_NAMES
from anabranch.ir.types import is_exact
from anabranch.support import limits
from anabranch.support.errors import GraphError, UnsupportedError

# For each type that NumPy has: its dtype, and the field that lists its values.
_NUMPY_TYPES: dict[str, tuple[np.dtype[Any], str]] = {
    "BOOL": (np.dtype("bool"), "bool_val"),
    "INT8": (np.dtype("int8"), "int_val"),
    "INT16": (np.dtype("int16"), "int_val"),
    "INT32": (np.dtype("int32"), "int_val"),
    "INT64": (np.dtype("int64"), "int64_val"),
    "UINT8": (np.dtype("uint8"), "int_val"),
    "UINT16": (np.dtype("uint16"), "int_val"),
    "UINT32": (np.dtype("uint32"), "uint32_val"),
    "UINT64": (np.dtype("uint64"), "uint64_val"),
    "HALF": (np.dtype("float16"), "half_val"),
    "FLOAT": (np.dtype("float32"), "float_val"),
    "DOUBLE": (np.dtype("float64"), "double_val"),
    "COMPLEX64": (np.dtype("complex64"), "scomplex_val"),
    "COMPLEX128": (np.dtype("complex128"), "dcomplex_val"),
    "STRING": (STRING, "string_val"),
}
_VALUE_FIELDS = dict(_NUMPY_TYPES.values())
_TYPES: dict[int, DataType] = {
    code: _NUMPY_TYPES[name][0] if name in _NUMPY_TYPES else OpaqueType(name.lower())
    for code, name in enumerate(TYPE_NAMES)
}
_CODES = {dtype: code for code, dtype in _TYPES.items()}
# A quantized type equals the integer type that stores it, and remembers its own number.
_TYPES |= {
    code: np.dtype(name[1:].lower(), metadata={"code": code})
    for code, name in enumerate(TYPE_NAMES)
    if name.startswith("Q")
}
_BFLOAT16_CODE = TYPE_NAMES.index("BFLOAT16")
_MAX_RANK = 64  # NumPy's


def decode_type(code: int) -> DataType:
    """The type with this number, or the type that a reference with this number refers to."""
    plain = code - REFERENCE_OFFSET if code > REFERENCE_OFFSET else code
    if plain == _BFLOAT16_CODE:
        return bfloat16()
    return _TYPES[plain] if plain in _TYPES else OpaqueType(f"type number {code}")


def encode_type(dtype: DataType) -> int:
    if isinstance(dtype, np.dtype) and dtype.metadata and "code" in dtype.metadata:
        return dtype.metadata["code"]
    return _BFLOAT16_CODE if is_half(dtype) and dtype not in _CODES else _CODES[dtype]


def _value_field(dtype: np.dtype[Any]) -> str:
    return "half_val" if is_half(dtype) else _VALUE_FIELDS[dtype]


def decode_shape(message: Any, where: str) -> Shape:
    if message.unknown_rank:
        return None
    sizes = [dim.size for dim in message.dim]
    if any(size < -1 for size in sizes):
        raise GraphError(f"{where}: the shape {sizes} has the negative dimension {min(sizes)}")
    return tuple(None if size == -1 else size for size in sizes)


def encode_shape(shape: Shape, message: Any) -> None:
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=-1 if size is None else size)


def array_type(code: int, shape: Any, where: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype and sizes of a stored array, once it is certain that the array may be made."""
    dtype = decode_type(code)
    if code == 0:
        raise GraphError(f"{where}: the tensor has no type")
    if isinstance(dtype, OpaqueType):
        raise UnsupportedError(f"{where}: tensors of {dtype} are not supported")
    sizes = [dim.size for dim in shape.dim]
    if len(sizes) > _MAX_RANK:
        raise UnsupportedError(f"{where}: {len(sizes)} dimensions are more than {_MAX_RANK}")
    if shape.unknown_rank:
        raise GraphError(f"{where}: the tensor's rank is unknown")
    if any(size < 0 for size in sizes):
        raise GraphError(f"{where}: the shape {sizes} has the negative dimension {min(sizes)}")
    if math.prod(size for size in sizes if size) * dtype.itemsize >= 2**63:
        raise GraphError(f"{where}: the shape {sizes} has too many elements to count in 64 bits")
    needed = math.prod(sizes) * dtype.itemsize
    limits.enforce("CONSTANT_BYTES", needed, f"{where}: the shape {sizes} needs {needed:,} bytes")
    return dtype, tuple(sizes)


def array_from_bytes(
    content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], where: str
) -> np.ndarray:
    if dtype == STRING:
        raise UnsupportedError(f"{where}: packed strings are not supported")
    expected = math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise GraphError(
            f"{where}: {expected} bytes expected for {dtype} of shape {list(shape)},"
            f" {len(content)} found"
        )
    if dtype == np.bool_:
        # Compiled code relies on a true value being exactly 1.
        return _frozen(np.frombuffer(content, np.uint8) != 0).reshape(shape)
    little_endian = np.frombuffer(content, dtype.newbyteorder("<"))
    return _frozen(little_endian.astype(dtype, copy=False)).reshape(shape)


class Repeats:
    """Counts the bytes that one file's constants get by repeating their last value."""

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, count: int, where: str) -> None:
        total = self._bytes + count
        what = f"{where}: with it, the constants that repeat a value need {total:,} bytes"
        limits.enforce("CONSTANT_BYTES", total, what)
        self._bytes = total


def decode_tensor(message: Any, where: str, repeats: Repeats) -> np.ndarray:
    dtype, shape = array_type(message.dtype, message.tensor_shape, where)
    if content := message.tensor_content:
        return array_from_bytes(content, dtype, shape, where)
    values = _listed_values(message, dtype, where)
    count = math.prod(shape)
    if len(values) > count:
        raise GraphError(
            f"{where}: {count} values expected for the shape {list(shape)}, {len(values)} found"
        )
    # The last value repeats to the end, and with none the tensor is all zeros.
    if len(values) < count:
        repeats.add((count - len(values)) * dtype.itemsize, where)
    array = np.full(count, b"", dtype) if dtype == STRING else np.zeros(count, dtype)
    if len(values):
        array[: len(values)] = values
        array[len(values) :] = values[-1]
    return _frozen(array).reshape(shape)


def _listed_values(message: Any, dtype: np.dtype[Any], where: str) -> np.ndarray:
    field = _value_field(dtype)
    for other, _ in message.ListFields():
        if other.name.endswith("_val") and other.name != field:
            raise GraphError(f"{where}: {dtype} values belong in {field}, not in {other.name}")
    values = list(getattr(message, field))
    if dtype.kind == "c":
        if len(values) % 2:
            raise GraphError(f"{where}: a complex value lacks its imaginary part")
        return np.array(values, np.finfo(dtype).dtype).view(dtype)
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(dtype)
    if field == "int_val":
        return np.array(values, np.int32).astype(dtype)
    return np.array(values, dtype)


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def encode_tensor(array: np.ndarray, message: Any) -> None:
    message.dtype = encode_type(array.dtype)
    encode_shape(array.shape, message.tensor_shape)
    if array.dtype == STRING:
        message.string_val.extend(array.flat)
    elif array.size == 1 and is_exact(array.dtype):
        getattr(message, _value_field(array.dtype)).append(array.item())
    else:
        message.tensor_content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


class StoredAttributes(Mapping[str, Any]):
    """The attributes of a node or function in a file, each decoded when it is first read."""

    __slots__ = ("_decoded", "_message", "_repeats", "_where")

    def __init__(self, message: Any, where: str, repeats: Repeats) -> None:
        self._message = message
        self._repeats = repeats
        self._where = where
        self._decoded: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._decoded:
            where = f"{self._where}, attribute {name!r}"
            self._decoded[name] = _decode_attribute(self.undecoded(name), where, self._repeats)
        return self._decoded[name]

    def undecoded(self, name: str) -> Any:
        # Indexing a protobuf map would add the missing entry.
        if name not in self:
            raise KeyError(name)
        return self._message.attr[name]

    def __contains__(self, name: object) -> bool:
        return name in self._message.attr

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._message.attr))

    def __len__(self) -> int:
        return len(self._message.attr)


def _decode_attribute(message: Any, where: str, repeats: Repeats) -> Any:
    kind = message.WhichOneof("kind")
    if kind is None:  # how old files spell an empty list
        return []
    if kind != "list":
        return _decode_item(kind, getattr(message, kind), where, repeats)
    fields = message.list.ListFields()
    if len(fields) > 1:
        raise GraphError(f"{where}: the list mixes values of different kinds")
    return [_decode_item(field.name, x, where, repeats) for field, items in fields for x in items]


def _decode_item(kind: str, item: Any, where: str, repeats: Repeats) -> Any:
    match kind:
        case "s":
            return item.decode(errors="surrogateescape")
        case "type":
            return decode_type(item)
        case "shape":
            return decode_shape(item, where)
        case "tensor":
            return decode_tensor(item, where, repeats)
        case "func":
            return FunctionName(item.name, StoredAttributes(item, where, repeats))
        case "placeholder":
            return AttributeName(item)
    return item


def encode_attributes(attrs: Mapping[str, Any], messages: Any) -> None:
    for name in attrs:
        source = attrs.source(name) if isinstance(attrs, ChangedAttributes) else attrs
        if isinstance(source, StoredAttributes):
            messages[name].CopyFrom(source.undecoded(name))
        elif isinstance(value := source[name], list):
            messages[name].list.SetInParent()
            for item in value:
                _encode_item(item, messages[name].list, listed=True)
        else:
            _encode_item(value, messages[name], listed=False)


def _encode_item(item: Any, message: Any, listed: bool) -> None:
    def part(kind: str) -> Any:
        return getattr(message, kind).add() if listed else getattr(message, kind)

    def put(kind: str, value: Any) -> None:
        if listed:
            getattr(message, kind).append(value)
        else:
            setattr(message, kind, value)

    match item:
        case bool() | np.bool_():
            put("b", bool(item))
        case int() | np.integer():
            put("i", int(item))
        case float() | np.floating():
            put("f", float(item))
        case str():
            put("s", item.encode(errors="surrogateescape"))
        case np.dtype() | OpaqueType():
            put("type", encode_type(item))
        case AttributeName():
            put("placeholder", item.name)
        case tuple() | None:
            encode_shape(item, part("shape"))
        case np.ndarray():
            encode_tensor(item, part("tensor"))
        case FunctionName():
            function = part("func")
            function.name = item.name
            encode_attributes(item.attrs, function.attr)
        case _:
            raise TypeError(f"an attribute cannot be a {type(item).__name__}")
