"""Moves the reads of an array before its update, so that the update can be made in place.

A read goes up together with what it needs, unless that is the update's own result, or
would put another update before a read. No node passes an effect, though of two nodes that both
fail, the other may now be the one reported.
"""

from anabranch.analysis import uses
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType
from anabranch.passes.rewriting import with_nodes, with_regions

# The most nodes looked at for one update, which keeps the pass linear.
_REACH = 256


def read_before_updating(program: Region) -> Region:
    return _Scheduler().region(program)


class _Scheduler:
    def __init__(self) -> None:
        self.updated: dict[Region, dict[Value, None]] = {}

    def region(self, region: Region) -> Region:
        ordered: list[Node] = []
        stretch: list[Node] = []
        for node in region.nodes:
            node = with_regions(node, self.region) if node.regions else node
            if node.has_effects:
                ordered += [*self.order(stretch), node]
                stretch = []
            else:
                stretch.append(node)
        result = with_nodes(region, ordered + self.order(stretch))
        self.updated[result] = {x: None for node in result.nodes for x in self.targets(node)}
        return result

    def targets(self, node: Node) -> list[Value]:
        """The values whose memory the node would like to take over."""
        if node.primitive.update:
            return [node.inputs[0]]
        if node.primitive is regions.case:
            return [x for b in node.regions for x in b.captures if x in self.updated[b]]
        return [x for x in node.inputs[1:] if _has_memory(x)] if node.regions else []

    def order(self, nodes: list[Node]) -> list[Node]:
        if not any(map(self.targets, nodes)):
            return nodes
        makers, readers = uses.makers(nodes), uses.readers(nodes)
        position = {node: at for at, node in enumerate(nodes)}
        placed: dict[Node, None] = {}
        for node in nodes:
            if node in placed:
                continue
            waiting = [reader for x in self.targets(node) for reader in readers[x][-_REACH:]]
            budget = _REACH
            while waiting and budget > 0:
                reader, budget = waiting.pop(), budget - 1
                if reader.primitive.view and _has_memory(reader.outputs[0]):
                    waiting += readers[reader.outputs[0]][-_REACH:]
                if reader is not node and reader not in placed:
                    needed = _unplaced_sources(reader, node, makers, placed, budget)
                    budget -= len(needed)
                    overtaken = (
                        other
                        for early in needed
                        for x in self.targets(early)
                        for other in readers[x][-_REACH:]
                        if position[other] < position[early]
                    )
                    is_safe = all(other in placed or other in needed for other in overtaken)
                    if node not in needed and budget > 0 and is_safe:
                        placed.update(dict.fromkeys(sorted(needed, key=position.__getitem__)))
            placed[node] = None
        return list(placed)


def _unplaced_sources(
    reader: Node, update: Node, makers: dict[Value, Node], placed: dict[Node, None], limit: int
) -> set[Node]:
    """`reader` and the unplaced nodes that it needs. Stops on meeting `update` or the limit."""
    found, pending = {reader}, [reader]
    while pending and update not in found and len(found) < limit:
        for value in pending.pop().reads():
            source = makers.get(value)
            if source is not None and source not in placed and source not in found:
                found.add(source)
                pending.append(source)
    return found


def _has_memory(value: Value) -> bool:
    return value.constant is None and not (
        isinstance(value.type, TensorType) and not value.type.rank
    )
