"""Typed SSA with nested regions.

A region reads the values of the regions around it directly, and lists those that it reads, its
own inner regions included, as `captures`. Constants belong to no region. A finished region is
never changed: a pass traces a new one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from anabranch.ir.types import Size, TensorType, Type

if TYPE_CHECKING:
    from anabranch.ir.primitive import Primitive


class Value:
    """A constant, a region's parameter or a node's output.

    `size` is the Size that this integer stands for, if it has been used as one. `node` is the
    node that it was traced from; if that has regions, it may since have been pruned.
    """

    __slots__ = ("constant", "node", "scope", "size", "type")

    def __init__(self, type_: Type, scope: Any = None, constant: Any = None) -> None:
        self.type = type_
        self.scope = scope
        self.constant = constant
        self.node: Node | None = None
        self.size: Size | None = None

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise TypeError(f"expected a tensor, found a {self.type}")
        return self.type

    def as_extent(self) -> int | Size:
        """What a shape holds for an axis whose length is this integer."""
        if self.constant is not None:
            return int(self.constant)
        if self.size is None:
            self.size = Size(self.scope, self)
        return self.size

    def __repr__(self) -> str:
        return f"<{'value' if self.constant is None else 'constant'} {self.type}>"


class SourceLine(str):
    """An origin in the user's Python, where an op fails even if its result is not used."""

    expression: Any = None  # tells those of one line apart

    @staticmethod
    def of(filename: str, line: int, expression: Any) -> SourceLine:
        made = SourceLine(f"{filename}:{line}")
        made.expression = expression
        return made


class Node:
    """One use of a primitive. `origin` is the user's line or graph node that errors name."""

    __slots__ = ("attrs", "device", "inputs", "origin", "outputs", "primitive", "regions")

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        attrs: dict[str, Any],
        regions: Sequence[Region] = (),
        origin: str = "",
        device: Any = None,
    ) -> None:
        self.primitive = primitive
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.attrs = attrs
        self.regions = tuple(regions)
        self.origin = origin
        self.device = device

    @property
    def has_effects(self) -> bool:
        if not self.regions:
            return self.primitive.effect
        return any(region.has_effects for region in self.regions)

    @property
    def may_fail(self) -> bool:
        """Whether running it where the program would not could raise, or never end."""
        return bool(self.regions) or self.primitive.may_fail(self)

    @property
    def first_size(self) -> int:
        """The position of the first input that is a size of the result. The rest are sizes too."""
        return len(self.inputs) - self.primitive.size_count(self)

    def make_optional(self) -> None:
        """From now on it need not fail if it is unused, and neither need the nodes inside it."""
        for node in Region((), [self], ()).walk() if self.regions else [self]:
            node.origin = str(node.origin)

    def reads(self) -> list[Value]:
        """Its inputs, then what its regions capture."""
        found = list(self.inputs)
        for region in self.regions:
            found += region.captures
        return found

    def __repr__(self) -> str:
        return f"<{self.primitive.name} at {self.origin}>"


class Region:
    __slots__ = ("captures", "has_effects", "nodes", "params", "results")

    def __init__(
        self, params: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
    ) -> None:
        self.params = tuple(params)
        self.nodes = tuple(nodes)
        self.results = tuple(results)
        self.has_effects: bool = any(node.has_effects for node in self.nodes)
        defined, read = set(self.params), list[Value]()
        for node in self.nodes:
            defined.update(node.outputs)
            read += node.reads() if node.regions else node.inputs
        read += self.results
        outer = [value for value in read if value.constant is None and value not in defined]
        self.captures: tuple[Value, ...] = tuple(dict.fromkeys(outer))

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner regions included, each before the ones inside it."""
        pending = [iter(self.nodes)]
        while pending:
            for node in pending[-1]:
                yield node
                if node.regions:
                    pending += [iter(region.nodes) for region in reversed(node.regions)]
                    break
            else:
                pending.pop()
