"""Rewrites the nodes of one frame as statements, each guarded by the condition that it is live.

An ordinary node is live where all of its inputs are. A Switch adds its predicate to that, and
otherwise only renames its data. A Merge is live where any input is: if the inputs cover every case
under what they share, that is its guard, and if not it gets a flag that is set at run time.

In a loop that stalls, a token may fail to come at all. That differs from a dead token only for the
nodes that ignore deadness, which are guarded by the arrival of what they wait for.

Predicates are told apart by the tensor that they copy, never by the names or the layout of nodes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from anabranch.dataflow import nodes
from anabranch.dataflow.guards import NEVER, Guard, Predicate, either
from anabranch.dataflow.nesting import Statement, Variable
from anabranch.dataflow.nodes import BOOL, INT32, Kind, Names, Node, Operation, Output
from anabranch.support.errors import UnsupportedError


class UnstructuredError(UnsupportedError):
    """A sound graph that only the executor can run."""


class Statements:
    def __init__(self, names: Names, references: set[Output], readers: Counter[Output]) -> None:
        self.names = names
        self.always = Guard()
        self.items: list[Statement] = []
        self.fallbacks: dict[Variable, Output | np.ndarray] = {}
        self.variables: dict[Output, Output] = {}
        self.guards: dict[Output | Node, Guard] = {}
        self.finished: dict[Node, Sequence[Variable]] = {}  # what a control edge waits for
        self.arrivals: dict[Node, Guard] = {}  # where a node sends tokens, if not everywhere
        self.bypassed: set[Node] = set()  # copies of a predicate that a branch does not read
        self._references = references
        self._readers = readers
        self._predicates: dict[Output, Predicate] = {}
        # The variable that a tensor copies, and whether control edges join on the way.
        self._copied: dict[Output, tuple[Output, bool]] = {}

    def add(self, node: Node) -> None:
        """Adds a node whose inputs have been added. An Enter or an Exit is taken as an Identity."""
        self.note_arrival(node, self.reached(node.predecessors()))
        if node.kind is Kind.MERGE:
            self._add_merge(node)
        elif node.kind is Kind.CONTROL_TRIGGER:
            self._add_trigger(node)
        elif self.guard_of(node) is NEVER:
            self.rule_out(node)
        elif node.kind is Kind.SWITCH:
            self._add_switch(node)
        else:
            is_crossing = node.kind in (Kind.ENTER, Kind.EXIT)
            twin = node.copy(operation=_identity_for(node)) if is_crossing else node
            inputs = [self.variables[tensor] for tensor in node.inputs]
            self.run(twin, self.guard_of(node), inputs, self.after(node), node)
            if twin.kind in (Kind.IDENTITY, Kind.PREDICATE):
                for source, output in zip(node.inputs, node.outputs, strict=True):
                    self._note_copy(source, output, bool(node.after))

    def reached(self, sources: Iterable[Node]) -> Guard:
        """Where all of `sources` have sent their tokens, live or dead."""
        guard = self.always
        for source in sources if self.arrivals else ():
            guard &= self.arrivals.get(source, self.always)
        return guard

    def note_arrival(self, node: Node, guard: Guard) -> None:
        if guard is not self.always:
            self.arrivals[node] = guard

    def any_of(self, guards: Sequence[Guard], node: Node) -> Guard:
        """Holds where one of `guards` does. It has a flag if nothing simpler is exact."""
        guard, is_exact = either(guards)
        if is_exact:
            return guard
        subject = f"the {node.type} {node.name!r} is"
        return guard.given(
            (Predicate(self.flag(guards), (f"{subject} dead", f"{subject} live")), True)
        )

    def guard_of(self, node: Node) -> Guard:
        """Where all of the node's inputs are live."""
        guard = self.always
        sources: list[Output | Node] = [*node.inputs, *node.after]
        for source in sources:
            guard &= self.guards[source]
        return guard

    def after(self, node: Node) -> list[Variable]:
        return [variable for source in node.after for variable in self.finished[source]]

    def run(
        self,
        node: Node,
        guard: Guard,
        inputs: Sequence[Output],
        after: Sequence[Variable] = (),
        standing_for: Node | None = None,
    ) -> list[Output]:
        self.items.append(Statement(guard, node, inputs, node.outputs, after))
        if standing_for is not None:
            self.define(standing_for, guard, node.outputs, [node])
        return node.outputs

    def define(
        self, node: Node, guard: Guard, variables: Sequence[Output], finished: Sequence[Variable]
    ) -> None:
        self.guards[node] = guard
        self.finished[node] = finished
        for output, variable in zip(node.outputs, variables, strict=False):
            self.guards[output] = guard
            self.variables[output] = variable

    def rule_out(self, node: Node) -> None:
        self.define(node, NEVER, [self.new_variable(output) for output in node.outputs], [])

    def assign(self, guard: Guard, variable: Output, value: Output | np.ndarray) -> None:
        if guard is NEVER:
            return
        if isinstance(value, Output):
            self.items.append(Statement(guard, None, [value], [variable]))
        else:
            node = nodes.constant_node(self.names.unique("flag"), value)
            self.items.append(Statement(guard, node, [], [variable]))

    def new_variable(self, like: Output | np.dtype) -> Output:
        if isinstance(like, Output):
            return nodes.node_like("", nodes.PARAMETER, (), [like]).outputs[0]
        variable = Node("", nodes.PARAMETER, (), [like]).outputs[0]
        variable.shape = ()
        return variable

    def flag(self, guards: Iterable[Guard], otherwise: Output | None = None) -> Output:
        """A variable that is true where one of `guards` holds."""
        variable = self.new_variable(BOOL)
        self.fallbacks[variable] = otherwise or np.array(False)
        for guard in dict.fromkeys(guards):
            self.assign(guard, variable, np.array(True))
        return variable

    def passed_on(self, node: Node, waiting: Sequence[Variable] = ()) -> Output:
        """The variable for what a Switch, Enter, Exit or NextIteration forwards."""
        data, guard = node.inputs[0], self.guard_of(node)
        after = [*self.after(node), *waiting]
        if guard is NEVER or not (after or self._reads(node, data)):
            return self.variables[data]
        return self.copy_of(node, self.variables[data], guard, after)

    def _reads(self, node: Node, tensor: Output) -> bool:
        return tensor in self._references and not node.operation.forwards_reference

    def copy_of(self, node: Node, data: Output, guard: Guard, after: Sequence[Variable]) -> Output:
        name = self.names.unique(f"{node.name}/data")
        twin = nodes.node_like(name, _identity_for(node), (), [data])
        twin.origin = node.origin
        return self.run(twin, guard, [data], after)[0]

    def _note_copy(self, source: Output, output: Output, waits: bool) -> None:
        """A copy that is all that reads its source stays the predicate, so that it can be fed."""
        is_only_copy = output.node.kind is Kind.IDENTITY and self._readers[source] == 1
        is_placeholder = output.node.type.startswith("Placeholder")
        if (is_only_copy and source not in self._copied) or is_placeholder:
            return
        if source not in self._references and output.dtype == BOOL:
            original, waited = self._copied.get(source, (source, False))
            self._copied[output] = original, waited or waits

    def _add_trigger(self, node: Node) -> None:
        guard = self.reached(node.after)
        if guard is NEVER:
            self.rule_out(node)
        else:
            self.run(node.copy(operation=nodes.NO_OP), guard, [], self.after(node), node)

    def _add_switch(self, node: Node) -> None:
        data, tensor = node.inputs
        guard = self.guard_of(node)
        original, waits = self._copied.get(tensor, (tensor, False))
        if tensor in self._references:  # each Switch reads the variable at its own time
            predicate = self._new_predicate(node, tensor, guard, self.after(node))
        else:
            predicate = self._predicates.get(self.variables[original])  # type: ignore[assignment]
            if predicate is None:
                predicate = self._new_predicate(node, original, self.guards[original], [])
                self._predicates[self.variables[original]] = predicate
        copy = tensor
        while copy is not original and copy.node not in self.bypassed:
            self.bypassed.add(copy.node)
            copy = copy.node.inputs[copy.index if copy.node.kind is Kind.IDENTITY else 0]
        variable = self.passed_on(node, [self.variables[tensor]] if waits else [])
        self.define(node, guard, [variable, variable], [variable, predicate.variable])
        for side, output in enumerate(node.outputs):
            self.guards[output] = guard.given((predicate, bool(side)))
            self._note_copy(data, output, waits or bool(node.after))

    def _new_predicate(
        self, switch: Node, tensor: Output, guard: Guard, after: Sequence[Variable]
    ) -> Predicate:
        check = Node(self.names.unique(f"{switch.name}/predicate"), nodes.PREDICATE, (), [BOOL])
        check.origin, check.outputs[0].shape = switch.origin, ()
        [variable] = self.run(check, guard, [self.variables[tensor]], after)
        subject = f"the predicate {switch.inputs[1].name!r} of the Switch {switch.name!r}"
        return Predicate(variable, (f"{subject} is false", f"{subject} is true"))

    def _add_merge(self, node: Node) -> None:
        guards = [self.guards[tensor] for tensor in node.inputs]
        live, waited = self.any_of(guards, node), self.reached(node.after)
        if node in self.arrivals:  # it does not wait for the other inputs of a live one
            every = self.reached(tensor.node for tensor in node.inputs)
            self.arrivals[node] = self.any_of([live, every], node) & waited
        guard = live & waited
        if guard is NEVER:
            self.rule_out(node)
            return
        value, index = self.new_variable(node.outputs[0]), self.new_variable(INT32)
        for number, (tensor, where) in enumerate(zip(node.inputs, guards, strict=True)):
            if where is NEVER:
                continue
            source = self.variables[tensor]
            if self._reads(node, tensor):
                source = self.copy_of(node, source, where, [])
            # One statement sets both, so that they agree even if several inputs are live.
            position = self.new_variable(INT32)
            self.assign(where, position, np.array(number, INT32))
            self.items.append(Statement(where, None, [source, position], [value, index]))
        twin = node.copy(operation=nodes.IDENTITY_N)
        self.run(twin, guard, [value, index], self.after(node), node)


def _identity_for(node: Node) -> Operation:
    return nodes.IDENTITY if node.operation.forwards_reference else nodes.SNAPSHOT
