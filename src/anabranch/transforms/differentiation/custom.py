"""The attribute `rule` of a call: a derivative that the user wrote, over flat lists of operands."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import locate
from anabranch.ops.primitives import layout, lists, regions
from anabranch.ops.primitives.derivatives import Tangent
from anabranch.ops.primitives.elementwise import select
from anabranch.transforms.differentiation.activity import (
    Activity,
    flows,
    is_differentiable,
)
from anabranch.transforms.differentiation.rules import derivative_of, read_by_pullback
from anabranch.transforms.queries import reachable

Operands = Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False)
class CustomRule:
    """One of `jvp` and `forward` is given.

    jvp(inputs, tangents) -> (results, tangents)
    forward(inputs) -> (results, residuals, pull), with `pull` as in `markers.Pullback`
    """

    name: str
    jvp: Callable[[Operands, Operands], tuple[Operands, Operands]] | None = None
    forward: Callable[[Operands], tuple[Operands, Operands, Any]] | None = None

    def __repr__(self) -> str:
        return self.name


def rule_of(node: Node, activity: Activity) -> CustomRule:
    rule = node.attrs["rule"]
    if activity.captures(node):
        message = (
            f"{rule} has a custom derivative, but also reads a value that is being differentiated"
            " from the code around it. Pass that value as an argument."
        )
        raise TypeError(locate(message, node.origin))
    return rule


def expect_linear(rule: CustomRule, nodes: Sequence[Node], tangents: Sequence[Value]) -> None:
    """Reverse mode transposes a forward rule at zero tangents, which is right only if it is linear.

    A selection may look at a tangent, as our own forward mode does to keep zeros zero.
    """
    everything = list(Region((), nodes, ()).walk())
    edges: dict[Value, list[Value]] = defaultdict(list)
    for node in everything:
        for source, target in flows(node) if node.regions else ():
            edges[source].append(target)
        for source in _looked_at(node):
            edges[source] += node.outputs
    moving = reachable(tangents, edges)
    for node in everything:
        if node.regions:
            tests = node.regions[0].params[1:2] if node.attrs.get("tested") else ()
            deciding = [] if node.primitive is regions.call else [node.inputs[0], *tests]
        elif not any(is_differentiable(out.type) and out in moving for out in node.outputs):
            continue
        elif isinstance(derivative_of(node), Tangent):
            deciding = list(node.inputs)
        else:
            deciding = [] if node.primitive is select else read_by_pullback(node, moving)
        if not moving.isdisjoint(deciding):
            message = (
                f"reverse mode needs the jvp of {rule} to be linear in its tangents, but this"
                f" {node.primitive.name} is not. Use custom_vjp."
            )
            raise TypeError(locate(message, node.origin))


def _looked_at(node: Node) -> Sequence[Value]:
    if node.regions or node.primitive in (layout.size, lists.list_has, lists.list_length):
        return ()
    return node.inputs[1:] if node.primitive is select else node.inputs
