"""Loop-invariant code motion, for nodes that cannot fail.

Nothing leaves a branch. Inner loops go first, so a node rises as far as it can.
"""

from anabranch.analysis.loops import invariant_nodes, is_loop
from anabranch.analysis.queries import widens
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType
from anabranch.passes.rewriting import with_nodes, with_regions
from anabranch.primitives import layout


def hoist_invariants(region: Region) -> Region:
    nodes: list[Node] = []
    for node in region.nodes:
        if node.regions:
            node = with_regions(node, hoist_invariants)
        if is_loop(node):
            moved, body = _split(node)
            nodes += moved
            node = with_regions(node, lambda _, body=body: body)  # type: ignore[misc]
        nodes.append(node)
    return with_nodes(region, nodes)


def _split(loop: Node) -> tuple[list[Node], Region]:
    """The nodes to run before the loop, and its body without them."""
    (body,) = loop.regions
    invariant = invariant_nodes(
        body.nodes, body.params, lambda node: node.device == loop.device and _may_move(node)
    )
    moved: dict[Node, None] = {}
    needed: set[Value] = set()
    for node in reversed(invariant):
        if not _is_free(node) or node.outputs[0] in needed:
            moved[node] = None
            needed.update(node.inputs)
    return list(reversed(moved)), with_nodes(body, [n for n in body.nodes if n not in moved])


def _is_free(node: Node) -> bool:
    """Whether it costs nothing where it is used, and would take memory elsewhere."""
    return widens(node) or node.primitive in (layout.broadcast, layout.iota)


def _may_move(node: Node) -> bool:
    # A list made before the loop would have to be copied in each trip that changes it.
    is_tensor = all(isinstance(output.type, TensorType) for output in node.outputs)
    return is_tensor and not node.has_effects and not node.may_fail
