"""The table of how each primitive is written, and the walk over a region that applies it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from anabranch.exporters.graphdef.body import Body, Edge, File, Index
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import NEGATIVE_SIZE, locate
from anabranch.ir.types import Extent, Size, TensorType
from anabranch.primitives import layout
from anabranch.support.errors import UnsupportedError

Rule = TypeVar("Rule", bound=Callable[..., Any])

# rule(translation, node) gives the node's output, or a list of its outputs.
RULES: dict[str, Callable[[Translation, Node], Any]] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return declare


def refusal(what: str, node: Node) -> UnsupportedError:
    message = f"{what} cannot be written to a GraphDef{node.primitive.refusal('export')}"
    return UnsupportedError(locate(message, node.origin))


class Translation:
    """The edges that stand for a program's values."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._values: dict[Value, Any] = {}
        self._sizes: dict[Size, tuple[Edge, int]] = {}

    @property
    def body(self) -> Body:
        return self.file.current

    def read(self, value: Value) -> Any:
        return self._values[value] if value.constant is None else self.body.constant(value.constant)

    def inputs(self, node: Node) -> list[Any]:
        return [self.read(value) for value in node.inputs]

    def index(self, value: Value) -> Index:
        return self._values[value] if value.constant is None else int(value.constant)

    def size(self, value: Value, axis: int) -> Index:
        size = value.tensor_type.shape[axis]
        return size if isinstance(size, int) else self.body.size(self.read(value), axis)

    def shape(self, value: Value) -> list[Index]:
        return [self.size(value, axis) for axis in range(value.tensor_type.rank)]

    def sizes(self, values: Sequence[Value]) -> tuple[list[Index], list[str]]:
        """Size operands and their checks, as TensorFlow would take -1 to mean "all the rest"."""
        sizes, checks = [self.index(value) for value in values], []
        for value, size in zip(values, sizes, strict=True):
            if value.node is None or value.node.primitive is not layout.size:
                checks += self.body.check(size >= 0, NEGATIVE_SIZE, size)
        return sizes, checks

    def size_so_far(self, extent: Extent) -> Index:
        """A size that the program has by now, or 0 for one that it has yet to compute."""
        if not isinstance(extent, Size):
            return extent or 0
        integer = self._values.get(extent.integer)
        if integer is not None and integer.body.is_active:
            return self.body.op("Maximum", integer, 0)
        if extent in self._sizes and self._sizes[extent][0].body.is_active:
            return self.body.size(*self._sizes[extent])
        return 0

    def define(self, values: Sequence[Value], contents: Sequence[Any]) -> None:
        for value, content in zip(values, contents, strict=True):
            if isinstance(value.type, TensorType):
                content = replace(content, shape=value.type.known_shape)
                for axis, size in enumerate(value.type.shape):
                    known = self._sizes.get(size) if isinstance(size, Size) else None
                    if isinstance(size, Size) and not (known and known[0].body.is_active):
                        self._sizes[size] = content, axis
            self._values[value] = content

    def region(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        """Adds the region's nodes to the current body, and returns its results."""
        body = self.body
        self.define(region.params, arguments)
        for node in region.nodes:
            if node.primitive.name not in RULES:
                raise refusal(node.attrs.get("target", f"the {node.primitive} op"), node)
            # Effects keep their order, and a check speaks before the op that it protects fails.
            body.after = body.last_effect if node.has_effects or node.may_fail else []
            outputs = RULES[node.primitive.name](self, node)
            body.after = []
            self.define(node.outputs, outputs if isinstance(outputs, list) else [outputs])
        return [self.read(value) for value in region.results]
