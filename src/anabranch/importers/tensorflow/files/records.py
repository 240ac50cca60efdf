"""What a TensorFlow file holds, as plain records that need no protobuf.

An attribute's value has one Python form for each of TensorFlow's kinds:

    string   str (bytes that are not UTF-8 survive as surrogate escapes)
    int, float, bool
    type     np.dtype (`STRING` for strings), or `OpaqueType` where NumPy has none
    shape    a tuple with None for each unknown size, or None for an unknown rank
    tensor   a read-only np.ndarray (of `bytes` objects for strings)
    func     `FunctionName`
    list     a list of one of the above

A file omits attributes that have their default value, and so do the records.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from anabranch.dataflow.strings import STRING as STRING

Shape = tuple[int | None, ...] | None

# A note, which TensorFlow ignores, on a node of ours that gives a variable its first value.
INITIALIZES = "_anabranch_initializes"
# TensorFlow gives this shared name to resources that share nothing.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def is_complete(shape: Sequence[Any] | None) -> bool:
    return shape is not None and not any(size is None for size in shape)


def source_name(text: str) -> str:
    """The node that an input names, as `node`, `node:1` or `^node`."""
    return text.removeprefix("^").partition(":")[0]


@dataclass(frozen=True)
class OpaqueType:
    """A type that NumPy lacks, named as in TensorFlow's Python: resource, variant, int4."""

    name: str

    def __str__(self) -> str:
        return self.name


DataType = np.dtype[Any] | OpaqueType

RESOURCE = OpaqueType("resource")
VARIANT = OpaqueType("variant")


@dataclass(frozen=True)
class FunctionName:
    """An attribute that names a library function, with values for that function's attributes."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AttributeName:
    """In a function's body, an attribute that takes its value from the function's own: `$T`."""

    name: str


class ChangedAttributes(Mapping[str, Any]):
    """Attributes with some replaced, which leaves the originals unread."""

    __slots__ = ("_changes", "_original")

    def __init__(self, original: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        self._original = original
        self._changes = changes

    def __getitem__(self, name: str) -> Any:
        return self._changes[name] if name in self._changes else self._original[name]

    def __contains__(self, name: object) -> bool:
        return name in self._changes or name in self._original

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._original, *self._changes]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def source(self, name: str) -> Mapping[str, Any]:
        """The mapping that holds this attribute, from which a writer may copy it undecoded."""
        if name in self._changes:
            return self._changes
        original = self._original
        return original.source(name) if isinstance(original, ChangedAttributes) else original


@dataclass(frozen=True, eq=False, slots=True)
class NodeRecord:
    """One node. Inputs are spelt as in the file.

    In a graph they are `node`, `node:1` and `^node`. In a function they are `argument`,
    `node:output_name:1`, `node:output_name` (all of a list) and `^node`.

    The attributes of a node from a file are decoded when first read, so that a node which nobody
    needs costs nothing. Reading a malformed one raises a GraphError that names the node.
    """

    name: str
    op: str
    inputs: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    device: str = ""

    def with_attrs(self, **changes: Any) -> "NodeRecord":
        """This node with some attributes replaced. The others stay undecoded."""
        return replace(self, attrs=ChangedAttributes(self.attrs, changes))


def resource_key(record: NodeRecord, origin: str) -> tuple[str, str]:
    """Nodes with one key stand for one variable or table."""
    shared = str(record.attrs.get("shared_name", _ANONYMOUS * record.op.startswith("Anonymous")))
    container = str(record.attrs.get("container", ""))
    return container, origin if shared == _ANONYMOUS else shared or record.name


@dataclass(frozen=True)
class Argument:
    """A parameter or result of a function. Its type is None where an attribute decides it."""

    name: str
    dtype: DataType | None
    type_attr: str = ""


@dataclass(frozen=True, eq=False)
class FunctionRecord:
    """A library function. `returns` maps each of `outputs`, by name, to a tensor of the body."""

    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    nodes: tuple[NodeRecord, ...]
    returns: Mapping[str, str]
    control_returns: tuple[str, ...] = ()  # nodes that run whether or not a result needs them
    attrs: Mapping[str, Any] = field(default_factory=dict)
    is_stateful: bool = False


@dataclass(frozen=True)
class GradientRecord:
    """A `tf.custom_gradient` that was saved, as a function of the cotangents and `captures`."""

    function: str
    captures: tuple[tuple[str, str], ...]  # for each, a function and a tensor in it
    gives: tuple[bool, ...]  # for each input of the op, whether it gets a gradient


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a signature. A sparse or ragged one names each of its parts."""

    name: str | tuple[str, ...]
    dtype: DataType | None
    shape: Shape


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    defaults: Mapping[str, np.ndarray] = field(default_factory=dict)  # for inputs left out


@dataclass(frozen=True, eq=False)
class Model:
    """A whole file or folder.

    `variables` maps the name of a variable's node (VarHandleOp, VariableV2, Variable) to its saved
    value, and `tables` that of a table's node to its saved keys and values. `init_ops` name the
    nodes that TensorFlow's loader runs once, after restoring those.
    """

    nodes: tuple[NodeRecord, ...]
    functions: Mapping[str, FunctionRecord] = field(default_factory=dict)
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    variables: Mapping[str, np.ndarray] = field(default_factory=dict)
    tables: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    read_asset: Callable[[str], bytes] | None = None
    init_ops: tuple[str, ...] = ()
    gradients: Mapping[str, GradientRecord] = field(default_factory=dict)  # by _gradient_op_type
    function_gradients: Mapping[str, str] = field(default_factory=dict)  # by function
    producer: int = 0  # the version of the TensorFlow that wrote it, on which some ops depend
    path: str = ""
