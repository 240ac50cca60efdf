"""Checks the wiring of a dataflow graph, orders its nodes and finds the frame of each."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from anabranch.dataflow.nodes import Kind, Node, Output
from anabranch.support.errors import GraphError
from anabranch.support.limits import enforce

Item = TypeVar("Item", bound=Hashable)


@dataclass(eq=False)
class Frame:
    name: str
    parent: "Frame | None" = None
    depth: int = 0
    parallel_iterations: int = 1
    enters: list[Node] = field(default_factory=list)
    exits: list[Node] = field(default_factory=list)
    next_iterations: list[Node] = field(default_factory=list)
    children: dict[str, "Frame"] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"frame {self.name!r}" if self.parent else "no frame"


@dataclass
class Frames:
    """`order` follows every edge but the back edges of loops.

    A node runs in the frame of its inputs, so an Enter runs outside its loop and an Exit inside.
    """

    root: Frame
    order: list[Node]
    runs_in: dict[Node, Frame]
    sends_to: dict[Node, Frame]


def analyse(nodes: Sequence[Node], results: Iterable[Output] = ()) -> Frames:
    """Raises GraphError for a wiring that means nothing, or a result inside a loop."""
    frames = Frames(Frame(""), _ordered(nodes), {}, {})
    for node in frames.order:
        sources = _forward_sources(node)
        frame = frames.sends_to[sources[0]] if sources else frames.root
        _expect_frame(frames, node, sources, frame)
        frames.runs_in[node] = frame
        frames.sends_to[node] = _destination(node, frame)
    for node in frames.order:
        if node.kind is Kind.MERGE:
            _expect_frame(frames, node, node.predecessors(), frames.runs_in[node])
    for tensor in results:
        if frames.sends_to[tensor.node] is not frames.root:
            raise GraphError(
                f"{tensor.name!r} is inside {frames.sends_to[tensor.node]}, so it has a value for"
                " each iteration and cannot be fetched. Fetch an Exit of that frame."
            )
    return frames


def dead_message(name: str, reason: str) -> str:
    return f"{name!r} is dead, so it has no value: {reason}"


def repeated_exit_message(exit_: Node) -> str:
    return f"the Exit {exit_.name!r} gets a live value in more than one iteration of its frame"


def sort_topologically(
    items: Sequence[Item], sources: Callable[[Item], Iterable[Item]], late: Callable[[Item], bool]
) -> list[Item]:
    """Keeps the given order where it can, but puts off `late` items. Leaves out any cycle."""
    numbers = {item: number for number, item in enumerate(items)}
    keys = [number + len(items) * late(item) for number, item in enumerate(items)]
    users: list[list[int]] = [[] for _ in items]
    waiting = [0] * len(items)
    for number, item in enumerate(items):
        for source in sources(item):
            users[numbers[source]].append(number)
            waiting[number] += 1
    ready = sorted(key for key, count in zip(keys, waiting, strict=True) if not count)
    order = []
    while ready:
        number = heapq.heappop(ready) % len(items)
        order.append(items[number])
        for user in users[number]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, keys[user])
    return order


def _forward_sources(node: Node) -> list[Node]:
    """The nodes that `node` reads, less those that it reads along a back edge."""
    if node.kind is Kind.MERGE:
        forward = [x.node for x in node.inputs if x.node.kind is not Kind.NEXT_ITERATION]
        if forward:
            return forward + node.after
    return node.predecessors()


def _ordered(nodes: Sequence[Node]) -> list[Node]:
    order = sort_topologically(nodes, _forward_sources, lambda node: node.operation.writes)
    if len(order) < len(nodes):
        placed = set(order)
        raise _cycle_error([node for node in nodes if node not in placed], placed)
    return order


def _cycle_error(stuck: list[Node], placed: set[Node]) -> GraphError:
    steps: dict[Node, int] = {}
    node = stuck[0]
    while node not in steps:
        steps[node] = len(steps)
        node = next(source for source in _forward_sources(node) if source not in placed)
    cycle = list(steps)[steps[node] :]  # each reads the one after it
    for merge, source in zip(cycle, cycle[1:] + cycle[:1], strict=True):
        if merge.kind is Kind.MERGE:
            return GraphError(
                f"the back edge from {source.name!r} to the Merge {merge.name!r} closes a cycle, so"
                f" it must come from a NextIteration, but {source.name!r} is a {source.type}"
            )
    names = ", ".join(repr(node.name) for node in cycle[:8]) + ", ..." * (len(cycle) > 8)
    return GraphError(
        f"the nodes {names} form a cycle. A cycle must pass from a NextIteration to a Merge."
    )


def _expect_frame(frames: Frames, node: Node, sources: list[Node], frame: Frame) -> None:
    for source in sources:
        if frames.sends_to[source] is not frame:
            first = next(other for other in sources if frames.sends_to[other] is frame)
            raise GraphError(
                f"the inputs of node {node.name!r} are in different frames: {first.name!r} is in"
                f" {frame}, and {source.name!r} in {frames.sends_to[source]}. A value gets into a"
                " frame through an Enter, and out through an Exit."
            )


def _destination(node: Node, frame: Frame) -> Frame:
    if node.kind is Kind.ENTER:
        attrs = node.operation.attrs
        name = attrs["frame_name"]
        if name not in frame.children:
            depth = frame.depth + 1
            enforce("NESTING", depth, f"frame {name!r} is nested {depth:,} deep")
            frame.children[name] = Frame(name, frame, depth, attrs["parallel_iterations"])
        frame.children[name].enters.append(node)
        return frame.children[name]
    if node.kind not in (Kind.EXIT, Kind.NEXT_ITERATION):
        return frame
    if frame.parent is None:
        raise GraphError(f"the {node.type} {node.name!r} is in no frame: no Enter leads to it")
    if node.kind is Kind.NEXT_ITERATION:
        frame.next_iterations.append(node)
        return frame
    frame.exits.append(node)
    return frame.parent
