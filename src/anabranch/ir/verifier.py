"""Checks the IR's invariants.

- Every value is defined once, before it is read, in the reading region or one around it.
- A node's output has the type that its primitive's rule gives.
- The regions of a node fit its inputs and outputs.
"""

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.printer import print_region
from anabranch.ir.types import Type, forget_sizes, join
from anabranch.support.errors import GraphError
from anabranch.support.limits import deep_recursion


def verify(program: Region, after: str = "tracing") -> None:
    verifier = _Verifier()
    try:
        with deep_recursion():
            verifier.region(program)
    except (TypeError, ValueError) as error:
        listing = print_region(program, verifier.current)
        raise GraphError(f"invalid IR after {after}: {error}\n{listing}") from error


def expect_holds(wide: Type, narrow: Type, what: str) -> None:
    """Raises unless every value of type `narrow` is of type `wide`."""
    wide = forget_sizes(wide)
    if join(wide, forget_sizes(narrow)) != wide:
        raise TypeError(f"{what} is {narrow}, which does not fit {wide}")


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Value] = set()
        self.visible: set[Value] = set()
        self.current: Node | None = None

    def region(self, region: Region) -> None:
        local = list(region.params)
        self.define(region.params)
        for node in region.nodes:
            self.current = node
            self.read(node.inputs)
            self.check_types(node)
            for inner in node.regions:
                self.region(inner)
            self.current = node
            self.define(node.outputs)
            local += node.outputs
        self.read(region.results)
        self.visible.difference_update(local)

    def define(self, values: tuple[Value, ...]) -> None:
        for value in values:
            if value in self.defined or value.constant is not None:
                raise ValueError(f"{value} is defined twice")
            self.defined.add(value)
            self.visible.add(value)

    def read(self, values: tuple[Value, ...]) -> None:
        for value in values:
            if value.constant is None and value not in self.visible:
                raise ValueError(f"{value} is read where it is not defined")

    def check_types(self, node: Node) -> None:
        if node.regions:
            node.primitive.infer(node)
            return
        inferred = node.primitive.output_types(node.inputs, node.attrs)
        if [forget_sizes(v.type) for v in node.outputs] != list(map(forget_sizes, inferred)):
            raise TypeError(f"{node.primitive.name} gives {', '.join(map(str, inferred)) or None}")
