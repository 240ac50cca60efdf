"""Replaces If, Case, While and Call nodes by Switch, Merge and frames.

A body is copied in where its node stood. Each has a pivot: a node that is live exactly where the
body runs, for which the body's nodes without inputs wait.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.dataflow import nodes
from anabranch.dataflow.nodes import BOOL, INT32, Kind, Names, Node, Operation, Output, Subgraph
from anabranch.dataflow.pruning import argument_offset
from anabranch.dataflow.structured import passes_through, truth
from anabranch.support.limits import deep_recursion


def _computing(type_: str, fn: Callable[..., Any]) -> Operation:
    return Operation(Kind.COMPUTE, type_, function=lambda _, __, inputs: [fn(*inputs)])


_TO_BOOL = _computing("ToBool", truth)
_LESS = _computing("Less", lambda a, b: xp.less(a, b))
_SELECT = _computing("Select", lambda pred, a, b: xp.where(pred, a, b))


def lower(top: Sequence[Node]) -> list[Node]:
    lowering = _Lowering(Names(node.name for node in top))
    with deep_recursion():
        lowering.inline(Subgraph("", list(top), [], []), [], None, "")
    return lowering.nodes


class _Lowering:
    def __init__(self, names: Names) -> None:
        self.nodes: list[Node] = []
        self._names = names
        self._frames = Names()

    def inline(
        self, body: Subgraph, arguments: Sequence[Output], pivot: Node | None, prefix: str
    ) -> tuple[list[Output], list[Node]]:
        """Returns the results and the targets of the copy."""
        # Copies come first and edges after, as a body may have cycles of its own.
        copies = {node: self._copy(node, prefix) for node in body.nodes}
        frames = {x.operation.attrs["frame_name"] for x in body.nodes if x.kind is Kind.ENTER}
        renamed = {name: self._frames.unique(prefix + name) for name in sorted(frames)}
        tensors = {
            x: y for node in copies for x, y in zip(node.outputs, copies[node].outputs, strict=True)
        }
        for param, argument in zip(body.params, arguments, strict=True):
            copies[param.node].operation = nodes.IDENTITY
            copies[param.node].inputs = [argument]
        # Each output of such a node may be needed without the others.
        for node in body.nodes:
            for output in node.outputs if node.operation.lazy_inputs else ():
                tensors[output] = self._add(
                    f"{copies[node].name}/output", nodes.IDENTITY, [], output
                )
        for node, copy in copies.items():
            if node.kind is Kind.PARAMETER:
                copy.after = [pivot] if pivot else []
                continue
            copy.inputs = [tensors[tensor] for tensor in node.inputs]
            copy.after = [copies[source] for source in node.after]
            follows_trigger = any(source.kind is Kind.CONTROL_TRIGGER for source in node.after)
            if pivot and not node.inputs and (not node.after or follows_trigger):
                copy.after.append(pivot)
            if node.kind is Kind.ENTER and prefix:
                attrs = node.operation.attrs
                copy.operation = replace(
                    nodes.enter_operation(
                        renamed[attrs["frame_name"]],
                        attrs["is_constant"],
                        attrs["parallel_iterations"],
                    ),
                    forwards_reference=node.operation.forwards_reference,
                )
            if node.bodies:
                self._expand(copy, [tensors[output] for output in node.outputs])
        return [tensors[x] for x in body.results], [copies[target] for target in body.targets]

    def _copy(self, node: Node, prefix: str) -> Node:
        copy = node.copy()
        if prefix:
            copy.name = self._names.unique(prefix + node.name.rpartition("/")[2])
        self.nodes.append(copy)
        return copy

    def _node(
        self,
        name: str,
        operation: Operation,
        inputs: Sequence[Output],
        likes: Sequence[Output],
        after: Sequence[Node] = (),
    ) -> Node:
        node = nodes.node_like(self._names.unique(name), operation, inputs, likes)
        node.after = list(after)
        self.nodes.append(node)
        return node

    def _add(
        self,
        name: str,
        operation: Operation,
        inputs: Sequence[Output],
        like: Output | None = None,
        after: Sequence[Node] = (),
    ) -> Output:
        return self._node(name, operation, inputs, [like or inputs[0]], after).outputs[0]

    def _constant(self, name: str, value: Any, after: Sequence[Node]) -> Output:
        self.nodes.append(nodes.constant_node(self._names.unique(name), np.array(value), after))
        return self.nodes[-1].outputs[0]

    def _expand(self, node: Node, outputs: list[Output]) -> None:
        """Builds the parts of `node`, and leaves it forwarding their results under its name."""
        operation = node.operation
        # Deep nesting must not make long names.
        name = "/".join(node.name.split("/")[-2:])
        inputs, waits = list(node.inputs), list(node.after)
        for at, tensor in enumerate(inputs):
            is_index = at < argument_offset(node)
            if is_index or not operation.lazy_inputs:
                keeps = operation.forwards_reference and not is_index
                forward = nodes.IDENTITY if keeps else nodes.SNAPSHOT
                inputs[at] = self._add(f"{name}/input", forward, [tensor], after=node.after)
                waits.append(inputs[at].node)
        gate = self._node(f"{name}/start", nodes.NO_OP, [], [], waits)
        if operation.lazy_inputs and node.kind is Kind.WHILE:
            inputs_of_test = self._needed_by_test(node)
            gate.after += [
                self._add(f"{name}/input", nodes.IDENTITY, [x]).node for x in inputs_of_test
            ]
        if node.kind is Kind.CALL:
            results, targets = self.inline(node.bodies[0], inputs, gate, f"{name}/")
        elif node.kind is Kind.WHILE:
            results, targets = self._loop(node, name, inputs, gate)
        else:
            results, targets = self._branches(node, name, inputs, gate)
        node.bodies, node.after = (), targets or [gate]
        if operation.lazy_inputs:
            for output, result in zip(outputs, results, strict=True):
                output.node.inputs = [result]
            results, node.outputs = [], []
        node.inputs = results
        copy = {0: nodes.NO_OP, 1: nodes.IDENTITY}.get(len(results), nodes.IDENTITY_N)
        node.operation = replace(copy, gradient=node.operation.gradient)

    @staticmethod
    def _needed_by_test(node: Node) -> list[Output]:
        """The inputs that the test reads. They show which frame the loop stands in."""
        test = node.bodies[0]
        read = {x for inner in test.nodes for x in inner.inputs} | set(test.results)
        return [x for x, param in zip(node.inputs, test.params, strict=True) if param in read]

    def _branches(
        self, node: Node, name: str, inputs: list[Output], gate: Node
    ) -> tuple[list[Output], list[Node]]:
        index = self._add(f"{name}/index", nodes.IDENTITY, inputs[:1], after=[gate])
        truth_like = Output(node, 0, BOOL, ())
        bodies = node.bodies[::-1] if node.kind is Kind.IF else node.bodies
        if node.kind is Kind.CASE:
            zero = self._constant(f"{name}/first", INT32.type(0), [gate])
            last = self._constant(f"{name}/last", INT32.type(len(bodies) - 1), [gate])
            negative = self._add(f"{name}/negative", _LESS, [index, zero], truth_like)
            index = self._add(f"{name}/index", _SELECT, [negative, last, index], zero)
        elif index.dtype != BOOL or index.shape != ():
            index = self._add(f"{name}/predicate", _TO_BOOL, [index], truth_like)
        ends: list[tuple[list[Output], list[Node]]] = []

        def divide(numbers: range, values: list[Output], pivot: Node) -> None:
            """Halves the branches until one is left. `values` are the index and the arguments."""
            if len(numbers) == 1:
                results, targets = self.inline(bodies[numbers[0]], values[1:], pivot, f"{name}/")
                done = self._constant(f"{name}/done", True, [pivot, *targets])
                ends.append(([*results, done], targets))
                return
            halves = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
            predicate = values[0]
            if node.kind is Kind.CASE:
                bound = self._constant(f"{name}/bound", INT32.type(halves[0][-1]), [pivot])
                predicate = self._add(f"{name}/above", _LESS, [bound, values[0]], truth_like)
            switches = [
                self._node(f"{name}/Switch", nodes.SWITCH, [x, predicate], [x, x]) for x in values
            ]
            for side, half in enumerate(halves):
                inside = [switch.outputs[side] for switch in switches]
                divide(half, inside, self._add(f"{name}/pivot", nodes.IDENTITY, inside[:1]).node)

        divide(range(len(bodies)), [index, *inputs[1:]], index.node)
        merged = [
            self._node(f"{name}/Merge", nodes.MERGE, column, [like, Output(node, 1, INT32, ())])
            for *column, like in zip(
                *(end for end, _ in ends), [*node.outputs, truth_like], strict=True
            )
        ]
        return [merge.outputs[0] for merge in merged[:-1]], merged[-1:]

    def _loop(
        self, node: Node, name: str, inputs: list[Output], gate: Node
    ) -> tuple[list[Output], list[Node]]:
        """A variable of its own is the pivot, and keeps each trip's effects before the next's."""
        test, step = node.bodies
        frame = self._frames.unique(name)
        parallel = node.operation.attrs.get("parallel_iterations", 10)
        starts = [*inputs, self._constant(f"{name}/pivot", True, [gate])]
        likes = [*node.outputs, starts[-1]]
        fixed = [passes_through(step, at, plainly=True) for at in range(len(inputs))] + [False]
        current = []
        for start, like, is_fixed in zip(starts, likes, fixed, strict=True):
            enter = nodes.enter_operation(frame, is_fixed, parallel)
            value = self._add(f"{name}/Enter", enter, [start], like)
            if not is_fixed:
                outputs = [like, Output(node, 1, INT32, ())]
                value = self._node(f"{name}/Merge", nodes.MERGE, [value, value], outputs).outputs[0]
            current.append(value)
        pivot = current[-1].node
        [holds], targets = self.inline(test, current[:-1], pivot, f"{name}/")
        truth_like = Output(node, 0, BOOL, ())
        if holds.dtype != BOOL or holds.shape != ():
            holds = self._add(f"{name}/predicate", _TO_BOOL, [holds], truth_like)
        holds = self._add(f"{name}/LoopCond", nodes.LOOP_COND, [holds], after=targets)
        switches = [self._node(f"{name}/Switch", nodes.SWITCH, [x, holds], [x, x]) for x in current]
        inside = [switch.outputs[1] for switch in switches]
        going = self._add(f"{name}/pivot", nodes.IDENTITY, inside[-1:])
        results, targets = self.inline(step, inside[:-1], going.node, f"{name}/")
        results.append(self._add(f"{name}/done", nodes.IDENTITY, [going], after=targets))
        final = []
        for start, value, switch, result in zip(starts, current, switches, results, strict=True):
            if value.node.kind is not Kind.MERGE:
                final.append(start)
                continue
            value.node.inputs[1] = self._add(
                f"{name}/NextIteration", nodes.NEXT_ITERATION, [result]
            )
            final.append(self._add(f"{name}/Exit", nodes.EXIT, switch.outputs[:1]))
        return final[:-1], [final[-1].node]
