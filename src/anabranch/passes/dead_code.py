"""Dead code elimination, unused loop variables included.

Liveness spreads backwards along a worklist, so a value that only feeds itself round a loop is dead.
"""

from collections.abc import Callable

from anabranch.analysis.loops import carried, is_loop, region_flows
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value


def remove_dead_code(program: Region, keep: Callable[[Node], bool] | None = None) -> Region:
    """The parameters all stay. The result shares its values with `program`.

    `keep` picks other nodes that stay.
    """
    liveness = _Liveness(program, keep)
    return Region(program.params, liveness.prune(program), program.results)


def remove_harmless_dead_code(program: Region) -> Region:
    """For a pass that only one engine runs, which must not lose a failure."""
    return remove_dead_code(program, lambda node: node.may_fail)


def with_enclosing(region: Region, chosen: set[Node]) -> set[Node]:
    """These nodes, and those whose regions hold them."""
    found = set(chosen)
    for node in reversed(list(region.walk())):
        if any(not found.isdisjoint(inner.nodes) for inner in node.regions):
            found.add(node)
    return found


class _Liveness:
    def __init__(self, program: Region, keep: Callable[[Node], bool] | None) -> None:
        self.values: set[Value] = set()
        self.nodes: set[Node] = set()
        self.pending = list(program.results)
        # For a value, the node that makes it and the values that flow into it there.
        self.makers: dict[Value, tuple[Node, list[Value]]] = {}
        for node in program.walk():
            self.record(node)
            if node.has_effects or (keep and keep(node)):
                self.keep(node)
        while self.pending:
            value = self.pending.pop()
            if value not in self.values:
                self.values.add(value)
                if value in self.makers:
                    node, sources = self.makers[value]
                    self.keep(node)
                    self.pending += sources

    def record(self, node: Node) -> None:
        for output in node.outputs:
            self.makers[output] = node, []
        if not node.regions:
            return
        for each in carried(node):
            self.makers[each.param] = node, [each.output]
        for source, target in region_flows(node):
            if target in self.makers:  # a call's arguments all stay with it
                self.makers[target][1].append(source)

    def keep(self, node: Node) -> None:
        if node in self.nodes:
            return
        self.nodes.add(node)
        if is_loop(node):
            self.pending.append(node.inputs[0])
            if node.attrs.get("tested"):
                self.pending.append(node.regions[0].params[1])
        else:
            self.pending += node.inputs
        if node.primitive is regions.call:  # a custom derivative needs the whole signature
            self.pending += node.outputs if node.attrs else ()

    def prune(self, region: Region) -> list[Node]:
        return [self.prune_node(node) for node in region.nodes if node in self.nodes]

    def prune_node(self, node: Node) -> Node:
        if not node.regions:
            return node
        live = [at for at, output in enumerate(node.outputs) if output in self.values]
        inputs, bodies = list(node.inputs), []
        for region in node.regions:
            params = list(region.params)
            if is_loop(node):
                kept = [0] + [at + 1 for at in live if at + 1 < len(params)]
                inputs, params = [inputs[at] for at in kept], [params[at] for at in kept]
            bodies.append(Region(params, self.prune(region), [region.results[at] for at in live]))
        outputs = [node.outputs[at] for at in live]
        return Node(node.primitive, inputs, outputs, node.attrs, bodies, node.origin, node.device)
