"""The picture of a dataflow graph.

Switch and Merge are first turned into loops and branches; a graph with no such form is drawn as it
is wired, with a box for each frame. Copies are left out, and in a large graph constants too.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from anabranch.dataflow.frames import Frame, analyse
from anabranch.dataflow.functionalizing import functionalize
from anabranch.dataflow.nodes import Kind, Node, Output, Subgraph, all_subgraphs, forwarded
from anabranch.dataflow.pruning import copy_whole
from anabranch.dataflow.table import NodeTable
from anabranch.drawing.picture import Box, Picture, Step, type_text
from anabranch.support.errors import Error, GraphError

_SMALL_GRAPH = 40
_MOST_INLINED_CALLS = 5_000
_DEEPEST_CALL = 100
Sources = list[Step | None]


def picture_of_graph(table: NodeTable) -> Picture:
    return picture_of_subgraph(copy_whole(table.whole()), "graph", ())


def picture_of_subgraph(
    subgraph: Subgraph, title: str, output_names: Sequence[str], everything: bool = False
) -> Picture:
    try:
        subgraph = functionalize(subgraph, whole=not subgraph.results)
    except Error:
        everything = True
    size = sum(len(part.nodes) for part in all_subgraphs(subgraph))
    drawer = _Drawer(Picture(title), everything or size <= _SMALL_GRAPH)
    inputs = [drawer.input(param.node) for param in subgraph.params]
    for name, source in zip(output_names, drawer.body(subgraph, inputs, None), strict=True):
        drawer.picture.step("output", name, "", None, [source])
    return drawer.picture


class _Drawer:
    def __init__(self, picture: Picture, shows_constants: bool) -> None:
        self.picture = picture
        self.shows_constants = shows_constants
        self.calls = 0
        self.depth = 0  # of the calls that are being drawn in line

    def input(self, node: Node) -> Step | None:
        tensor = node.outputs[0]
        return self.picture.step(
            "input", node.name, type_text(tensor.dtype, tensor.shape), None, ()
        )

    def body(self, subgraph: Subgraph, arguments: Sources, box: Box | None) -> Sources:
        sources = dict(zip(subgraph.params, arguments, strict=False))
        steps: dict[Node, Step] = {}
        placed = self.placed(subgraph.nodes, box)
        for node, own_box in placed.items():
            if node.kind is not Kind.PARAMETER:
                count = len(self.picture.steps)
                outputs = self.node(node, [sources.get(each) for each in node.inputs], own_box)
                sources.update(zip(node.outputs, outputs, strict=False))
                if len(self.picture.steps) > count:
                    steps[node] = self.picture.steps[-1]
        for node, step in steps.items():
            self.picture.connect(map(steps.get, node.after), step, "order")
            if node.kind is Kind.MERGE:
                self.picture.connect(map(sources.get, node.inputs), step, "back")
        return [sources.get(result) for result in subgraph.results]

    def placed(self, nodes: list[Node], box: Box | None) -> dict[Node, Box | None]:
        """The nodes in order, each with the box of its frame."""
        try:
            frames = analyse(nodes)
        except GraphError:  # a graph that is still being wired
            return dict.fromkeys(nodes, box)
        boxes: dict[Frame | None, Box | None] = {frames.root: box}
        for node in frames.order:
            frame = frames.sends_to[node]
            if frame not in boxes:
                parent = boxes[frame.parent]
                opens = self.picture.may_open(parent)
                boxes[frame] = self.picture.box("loop", frame.name, parent) if opens else parent
        return {node: boxes[frames.runs_in[node]] for node in frames.order}

    def node(self, node: Node, inputs: Sources, box: Box | None) -> Sources:
        kind, picture = node.kind, self.picture
        if kind is Kind.PLACEHOLDER or node.type == "PlaceholderWithDefault":
            return [self.input(node)]
        if kind in (Kind.IDENTITY, Kind.PREDICATE, Kind.ABSENT):
            return inputs
        if kind is Kind.REQUIRE:
            return inputs[1:]
        if kind is Kind.CALL and self.calls < _MOST_INLINED_CALLS and self.depth < _DEEPEST_CALL:
            self.calls += 1
            self.depth += 1
            outputs = self.body(node.bodies[0], inputs, box)
            self.depth -= 1
            return outputs
        if kind is Kind.WHILE and picture.may_open(box):
            return self.loop(node, inputs, box)
        if kind in (Kind.IF, Kind.CASE) and picture.may_open(box):
            return self.branch(node, inputs, box)
        is_constant = (
            not any(inputs) and not node.operation.has_effects and kind is not Kind.MISSING
        )
        if is_constant and not self.shows_constants:
            return []
        style = "missing" if kind is Kind.MISSING else "op"
        return [picture.step(style, node.type, node.name, box, inputs)] * len(node.outputs)

    def branch(self, node: Node, inputs: Sources, parent: Box | None) -> Sources:
        numbers = [*map(str, range(len(node.bodies) - 1)), "other"]
        labels = ["true", "false"] if node.kind is Kind.IF else numbers
        draws = [partial(self.body, body, inputs[1:]) for body in node.bodies]
        sides = list(zip(labels, draws, strict=True))
        return [self.picture.branch(node.name, parent, inputs[0], sides)] * len(node.outputs)

    def loop(self, node: Node, inputs: Sources, parent: Box | None) -> Sources:
        picture, (test, body) = self.picture, node.bodies
        box = picture.box("loop", node.name, parent)
        changes = changing_variables(node)
        starts = [source for at, source in enumerate(inputs) if at in changes]
        count = f"{len(changes)} variable{'s' * (len(changes) != 1)}"
        start = picture.step("control", "each trip", count, box, starts)
        arguments = [start if at in changes else source for at, source in enumerate(inputs)]
        goes_on = self.body(test, arguments, picture.box("part", "test", box))
        results = self.body(body, arguments, box)
        end = picture.step("control", "next", "", box, [results[at] for at in sorted(changes)])
        picture.connect(goes_on, end, "order")
        picture.connect([end], start, "back")
        return [end if at in changes else source for at, source in enumerate(inputs)]


def changing_variables(loop: Node) -> set[int]:
    """The positions of a While's variables that its body does not merely hand on."""
    body = loop.bodies[1]
    pairs: list[tuple[Output, Output]] = list(zip(body.params, body.results, strict=True))
    return {at for at, (param, result) in enumerate(pairs) if forwarded(result) is not param}
