"""The tagged-token executor, which defines what a dataflow graph means.

A token is a value or the news that it is dead, and belongs to one iteration of one frame. A node
fires when its tokens for an iteration are in. Of the nodes that are ready the executor takes the
first in a fixed order, so runs repeat exactly.

It has one thread, so nothing is gained by starting an iteration while an earlier one can go on.
It overlaps them, up to `parallel_iterations`, only when all else waits. An iteration is forgotten
once it ends, so a loop runs in constant memory. A frame that stalls ends with dead Exits.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from anabranch.dataflow.evaluation import Run, scalar_predicate
from anabranch.dataflow.frames import Frame, analyse, dead_message, repeated_exit_message
from anabranch.dataflow.nodes import INT32, Kind, Node, Output, Subgraph
from anabranch.dataflow.values import read
from anabranch.support.deadline import check_deadline
from anabranch.support.errors import ExecutionError
from anabranch.tracing.tensor import to_tensor

_CONTROL = -1


@dataclass(frozen=True, slots=True)
class _Dead:
    cause: Node
    side: int = 0

    def __str__(self) -> str:
        if self.cause.kind is Kind.SWITCH:
            return (
                f"it is live only when the predicate {self.cause.inputs[1].name!r} of the Switch"
                f" {self.cause.name!r} is {'true' if self.side else 'false'}"
            )
        return f"the loop ends or stalls without a live value for the Exit {self.cause.name!r}"


class _Topology:
    """What the executor needs to know of a subgraph, worked out once."""

    def __init__(self, subgraph: Subgraph) -> None:
        self.frames = analyse(subgraph.nodes, subgraph.results)
        self.ranks = {node: rank for rank, node in enumerate(self.frames.order)}
        # Each edge: the source's output, the node that it goes to, and that node's input.
        self.edges: defaultdict[Node, list[tuple[int, Node, int]]] = defaultdict(list)
        for node in subgraph.nodes:
            for position, tensor in enumerate(node.inputs):
                self.edges[tensor.node].append((tensor.index, node, position))
            for source in node.after:
                self.edges[source].append((_CONTROL, node, _CONTROL))
        self.sources = [node for node in subgraph.nodes if not node.inputs and not node.after]
        self.fetched = {tensor.node for tensor in subgraph.results}


class _Arrivals:
    """The tokens that one node has got in one iteration."""

    __slots__ = ("controls", "data", "dead", "inputs", "winner")

    def __init__(self, node: Node, iteration: int) -> None:
        self.inputs: list[Any] = [None] * len(node.inputs)
        self.data = len(node.inputs)  # how many are still awaited
        self.controls = len(node.after)
        self.dead: _Dead | None = None
        self.winner: int | None = None
        if node.kind is Kind.MERGE and iteration == 0:
            self.data -= sum(x.node.kind is Kind.NEXT_ITERATION for x in node.inputs)


@dataclass(eq=False, slots=True)
class _Activation:
    """One run of a frame, from its first Enter to its last iteration."""

    frame: Frame
    parent: "_Iteration | None"
    awaited_enters: int
    iterations: list["_Iteration"] = field(default_factory=list)
    started: int = 0
    invariants: list[tuple[Node, Any]] = field(default_factory=list)
    parked: list[tuple[Node, Any]] = field(default_factory=list)  # for the next one to start
    exited: set[Node] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class _Iteration:
    activation: _Activation
    number: int
    arrivals: dict[Node, _Arrivals] = field(default_factory=dict)
    children: dict[Frame, _Activation] = field(default_factory=dict)
    ready: int = 0


class Executor:
    """Runs subgraphs on concrete values."""

    def __init__(self) -> None:
        self._topologies: dict[Subgraph, _Topology] = {}

    def __call__(self, run: Run, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        if subgraph not in self._topologies:
            self._topologies[subgraph] = _Topology(subgraph)
        fed = dict(zip(subgraph.params, arguments, strict=True))
        values = _Execution(run, self._topologies[subgraph], fed).finish()
        for tensor in subgraph.results:
            if isinstance(values[tensor], _Dead):
                raise ExecutionError(dead_message(tensor.name, str(values[tensor])))
        return [values[tensor] for tensor in subgraph.results]


class _Execution:
    def __init__(self, run: Run, topology: _Topology, fed: dict[Output, Any]) -> None:
        self._run, self._topology, self._fed = run, topology, fed
        self._results: dict[Output, Any] = {}
        self._ready: list[tuple[int, int, Node, _Iteration, _Arrivals]] = []
        self._serial = itertools.count()
        self._active: dict[_Activation, None] = {}
        root = self._start_iteration(_Activation(topology.frames.root, None, 0))
        for node in topology.sources:
            self._schedule(node, root, _Arrivals(node, 0))

    def finish(self) -> dict[Output, Any]:
        while self._ready or self._unblock():
            if self._ready:
                _, _, node, iteration, arrivals = heapq.heappop(self._ready)
                self._fire(node, iteration, arrivals)
                iteration.ready -= 1
                if not iteration.ready:
                    self._retire(iteration.activation)
        return self._results

    def _fire(self, node: Node, iteration: _Iteration, arrivals: _Arrivals) -> None:
        kind, inputs, dead = node.kind, arrivals.inputs, arrivals.dead
        if kind is Kind.MERGE and arrivals.winner is not None:
            value = self._forwarded(node, inputs[arrivals.winner])
            self._send(node, iteration, [value, to_tensor(INT32.type(arrivals.winner))])
        elif kind is Kind.CONTROL_TRIGGER:
            self._send(node, iteration, [])
        elif kind in (Kind.ENTER, Kind.EXIT, Kind.NEXT_ITERATION):
            self._cross(node, iteration, dead or self._forwarded(node, inputs[0]))
        elif dead is not None:
            self._send(node, iteration, [dead] * len(node.outputs), dead)
        elif kind is Kind.SWITCH:
            side = int(bool(scalar_predicate(node, read(inputs[1]))))
            outputs: list[Any] = [_Dead(node, 1 - side)] * 2
            outputs[side] = self._forwarded(node, inputs[0])
            self._send(node, iteration, outputs)
        elif kind is Kind.PARAMETER:
            self._send(node, iteration, [self._fed[node.outputs[0]]])
        else:
            self._send(node, iteration, self._run.evaluate(node, inputs))

    @staticmethod
    def _forwarded(node: Node, value: Any) -> Any:
        return value if node.operation.forwards_reference else read(value)

    def _cross(self, node: Node, iteration: _Iteration, token: Any) -> None:
        activation = iteration.activation
        if node.kind is Kind.ENTER:
            self._enter(node, iteration, token)
        elif isinstance(token, _Dead):
            return
        elif node.kind is Kind.EXIT:
            if node in activation.exited:
                raise ExecutionError(repeated_exit_message(node))
            activation.exited.add(node)
            assert activation.parent is not None
            self._send_one(node, activation.parent, token)
        elif iteration is activation.iterations[-1]:
            activation.parked.append((node, token))
        else:
            following = activation.iterations[activation.iterations.index(iteration) + 1]
            self._send_one(node, following, token)

    def _enter(self, node: Node, iteration: _Iteration, token: Any) -> None:
        frame = self._topology.frames.sends_to[node]
        if frame not in iteration.children:
            iteration.children[frame] = _Activation(frame, iteration, len(frame.enters))
            self._active[iteration.children[frame]] = None
            self._start_iteration(iteration.children[frame])
        child = iteration.children[frame]
        child.awaited_enters -= 1
        is_constant = node.operation.attrs["is_constant"]
        if is_constant:
            child.invariants.append((node, token))
        for inner in child.iterations if is_constant else child.iterations[:1]:
            self._send_one(node, inner, token)
        self._retire(child)

    def _start_iteration(self, activation: _Activation) -> _Iteration:
        check_deadline()
        iteration = _Iteration(activation, activation.started)
        activation.started += 1
        activation.iterations.append(iteration)
        parked, activation.parked = activation.parked, []
        for node, token in parked + activation.invariants:
            self._send_one(node, iteration, token)
        return iteration

    def _retire(self, activation: _Activation) -> None:
        """Forgets the iterations that have ended, and ends frames that have none left."""
        while activation.parent is not None and activation.awaited_enters <= 0:
            while activation.iterations:
                if activation.iterations[0].ready or activation.iterations[0].children:
                    return
                activation.iterations.pop(0)
                if activation.parked and not activation.iterations:
                    self._start_iteration(activation)
            del activation.parent.children[activation.frame], self._active[activation]
            for node in activation.frame.exits:
                if node not in activation.exited:
                    self._send_one(node, activation.parent, _Dead(node))
            activation = activation.parent.activation

    def _unblock(self) -> bool:
        """With nothing ready, overlaps another iteration, or else gives up on a missing Enter."""
        for activation in self._active:
            room = len(activation.iterations) < activation.frame.parallel_iterations
            if activation.parked and room:
                self._start_iteration(activation)
                return True
        waiting = [activation for activation in self._active if activation.awaited_enters > 0]
        if waiting:
            innermost = max(waiting, key=lambda activation: activation.frame.depth)
            innermost.awaited_enters = 0
            self._retire(innermost)
        return bool(waiting)

    def _send_one(self, node: Node, iteration: _Iteration, token: Any) -> None:
        self._send(node, iteration, [token], token if isinstance(token, _Dead) else None)

    def _send(
        self, node: Node, iteration: _Iteration, outputs: Sequence[Any], dead: _Dead | None = None
    ) -> None:
        if node in self._topology.fetched:
            for tensor, token in zip(node.outputs, outputs, strict=True):
                if isinstance(self._results.get(tensor, _Dead(node)), _Dead):
                    self._results[tensor] = token
        for output, user, position in self._topology.edges[node]:
            arrivals = iteration.arrivals.get(user)
            if arrivals is None:
                arrivals = iteration.arrivals[user] = _Arrivals(user, iteration.number)
            token = dead if output == _CONTROL else outputs[output]
            is_merge = user.kind is Kind.MERGE
            if position == _CONTROL:
                arrivals.controls -= 1
                if token is not None and not is_merge:
                    arrivals.dead = token
            elif isinstance(token, _Dead):
                if arrivals.winner is not None:
                    continue
                arrivals.data -= 1
                arrivals.dead = token
            elif is_merge:
                if arrivals.winner is not None:
                    continue
                arrivals.inputs[position], arrivals.winner, arrivals.data = token, position, 0
            else:
                arrivals.inputs[position] = token
                arrivals.data -= 1
            if arrivals.data == 0 and arrivals.controls == 0:
                if not is_merge:  # which must go on ignoring its other inputs
                    del iteration.arrivals[user]
                self._schedule(user, iteration, arrivals)

    def _schedule(self, node: Node, iteration: _Iteration, arrivals: _Arrivals) -> None:
        iteration.ready += 1
        entry = self._topology.ranks[node], next(self._serial), node, iteration, arrivals
        heapq.heappush(self._ready, entry)
