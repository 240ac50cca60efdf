"""Gives one frame the test and the step of a While node, in the simplest form that is exact.

- A plain loop, where one predicate sends every variable either round again or out.
- A loop that runs whole iterations and carries a flag for whether one follows, and a value for each
  Exit. It serves tests with effects, several ways out, and Enters that last for one iteration.
- The same with flags for each variable, where some may be dead or missing while others go on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from anabranch.dataflow.frames import Frame, Frames, repeated_exit_message
from anabranch.dataflow.guards import NEVER, Guard, Predicate
from anabranch.dataflow.liveness import Statements
from anabranch.dataflow.nesting import Statement, nest
from anabranch.dataflow.nodes import BOOL, INT32, Kind, Node, Operation, Output, Subgraph, node_like

if TYPE_CHECKING:
    from anabranch.dataflow.functionalizing import Converter

_TRUE, _FALSE = np.array(True), np.array(False)


@dataclass
class Carried:
    """A variable of a While node. It starts as a constant, or as a fact about an Enter."""

    param: Output
    start: Node | np.ndarray | None
    following: Output | None = None  # None for one that never changes
    fact: Literal["value", "is live", "has come"] = "value"


@dataclass
class Loop:
    carried: list[Carried]
    bodies: tuple[Subgraph, Subgraph]
    # For each Exit that can be live, the variables that hold its value and, unless that is
    # certain, whether it has one.
    exits: dict[Node, tuple[Output, Output | None]] = field(default_factory=dict)


def leaves(frames: Frames, node: Node, frame: Frame) -> bool:
    """Whether `node` sends its input out of the current iteration of `frame`."""
    leaving = node.kind in (Kind.EXIT, Kind.NEXT_ITERATION)
    return leaving and frames.runs_in[node] is frame


def may_have_effects(node: Node) -> bool:
    return node.operation.has_effects or bool(node.bodies)


def loop_for(converter: Converter, frame: Frame, partly_dead: bool) -> Loop:
    if not partly_dead:
        iteration = _Iteration(converter, frame, partly_dead=False, flagged=False)
        if iteration.goes_on_as_one():
            return iteration.plain_loop() or iteration.general_loop()
    return _Iteration(converter, frame, partly_dead, flagged=True).general_loop()


class _Iteration:
    """One iteration of a frame, as statements over the variables of its While node.

    Unless `flagged`, it assumes that every NextIteration is live whenever any is.
    """

    def __init__(
        self, converter: Converter, frame: Frame, partly_dead: bool, flagged: bool
    ) -> None:
        self.converter, self.frame = converter, frame
        self.partly_dead, self.flagged = partly_dead, flagged
        self.statements = Statements(converter.names, converter.references, converter.readers)
        self.carried: list[Carried] = []
        self.leaving: dict[Node, tuple[Guard, Output]] = {}  # for each Exit and NextIteration
        self._back_values: list[tuple[Carried, Node]] = []
        self._back_flags: list[tuple[Carried, Node]] = []
        self._invariants: dict[Output | Node, tuple[Guard, Guard, Output]] = {}
        self._first: Predicate | None = None
        self._enters = set(frame.enters)
        for member in converter.members(frame):
            if isinstance(member, Frame):
                converter.add(self.statements, member)
            elif not self._add_loop_merge(member):
                self._add_node(member)

    def _add_node(self, node: Node) -> None:
        self._add_arrivals(node)
        if leaves(self.converter.frames, node, self.frame):
            self.leaving[node] = self.statements.guard_of(node), self.statements.passed_on(node)
        else:
            self.converter.add(self.statements, node)

    def goes_on_as_one(self) -> bool:
        guards = [self.leaving[node][0] for node in self.frame.next_iterations]
        return all(
            guard.literals == guards[0].literals and (guard is NEVER) == (guards[0] is NEVER)
            for guard in guards
        )

    def plain_loop(self) -> Loop | None:
        statements, onward = self.statements, self.leaving[self.frame.next_iterations[0]][0]
        if self._back_flags or not self._one_way_out() or len(onward.literals) != 1:
            return None
        [(predicate, side)] = onward.literals
        params = {carried.param for carried in self.carried}
        exits = {node: self.leaving[node][1] for node in self.frame.exits}
        # The test and the step each compute what they need from before the predicate.
        repeats_effects = any(
            x.node and may_have_effects(x.node) and (predicate, side) not in x.guard.literals
            for x in statements.items
        )
        if not side or repeats_effects or not params.issuperset(exits.values()):
            return None
        for carried, node in self._back_values:
            carried.following = self.leaving[node][1]
        test = self._nest("test", statements.items, [predicate.variable])
        inside = {
            guard: guard.keeping(guard.literals - {(predicate, True)})
            for guard in {x.guard for x in statements.items}
            if (predicate, False) not in guard.literals
        }
        steps = [replace(x, guard=inside[x.guard]) for x in statements.items if x.guard in inside]
        step = self._nest("step", steps, [x.following or x.param for x in self.carried])
        return Loop(self.carried, (test, step), {x: (exits[x], None) for x in exits})

    def general_loop(self) -> Loop:
        statements = self.statements
        going = self._carry(BOOL, _TRUE)
        going.following = statements.flag(self.leaving[x][0] for x in self.frame.next_iterations)
        for carried, node in self._back_values:
            carried.following = statements.new_variable(carried.param)
            statements.assign(self.leaving[node][0], carried.following, self.leaving[node][1])
        for carried, node in self._back_flags:
            carried.following = statements.flag([self.leaving[node][0]])
        exits = {
            node: self._carry_exit(node, self._one_way_out())
            for node in self.frame.exits
            if self.leaving[node][0] is not NEVER
        }
        test = self._nest("test", [], [going.param])
        step = self._nest("step", statements.items, [x.following or x.param for x in self.carried])
        return Loop(self.carried, (test, step), exits)

    def _one_way_out(self) -> bool:
        """Whether one predicate decides between all the NextIterations and all the Exits."""
        onward = self.leaving[self.frame.next_iterations[0]][0].literals
        if self.flagged or len(onward) != 1:
            return False
        outward = {(predicate, not side) for predicate, side in onward}
        return all(self.leaving[node][0].literals == outward for node in self.frame.exits)

    def _carry_exit(self, node: Node, is_certain: bool) -> tuple[Output, Output | None]:
        statements, (guard, value) = self.statements, self.leaving[node]
        held = self._carry(node.outputs[0], None)
        held.following = statements.new_variable(held.param)
        if is_certain:
            statements.assign(guard, held.following, value)
            return held.param, None
        reached, unreached = self._carry(BOOL, _FALSE), self._carry(BOOL, _TRUE)
        reached.following = statements.flag([guard], otherwise=reached.param)
        unreached.following = statements.new_variable(BOOL)
        statements.assign(guard, unreached.following, _FALSE)
        statements.fallbacks[unreached.following] = unreached.param
        statements.fallbacks[held.following] = held.param
        once = Operation(Kind.REQUIRE, "Require", {"message": repeated_exit_message(node)})
        check = node_like(self.converter.names.unique(f"{node.name}/once"), once, (), [value])
        check.origin = node.origin
        [checked] = statements.run(check, guard, [unreached.param, value])
        statements.assign(guard, held.following, checked)
        return held.param, reached.param

    def _nest(self, role: str, statements: list[Statement], results: list[Output]) -> Subgraph:
        params = [carried.param for carried in self.carried]
        names, fallbacks = self.converter.names, self.statements.fallbacks
        return nest(f"{self.frame.name}/{role}", statements, params, results, [], fallbacks, names)

    def _carry(self, like: Output | np.dtype, start: Node | np.ndarray | None) -> Carried:
        self.carried.append(Carried(self.statements.new_variable(like), start))
        return self.carried[-1]

    def _flag(
        self,
        node: Node,
        start: Node | np.ndarray,
        fact: Literal["is live", "has come"] = "has come",
    ) -> tuple[Carried, Guard]:
        carried = self._carry(BOOL, start)
        carried.fact = fact
        predicate = Predicate(carried.param, (f"{node.name!r} is dead", f"{node.name!r} is live"))
        return carried, self.statements.always.given((predicate, True))

    def _add_loop_merge(self, node: Node) -> bool:
        """Makes a variable of a Merge that joins one first value and one back edge."""
        if node.kind is not Kind.MERGE or len(node.inputs) != 2:
            return False
        back_at = int(node.inputs[1].node.kind is Kind.NEXT_ITERATION)
        enter, back = node.inputs[1 - back_at].node, node.inputs[back_at].node
        if back.kind is not Kind.NEXT_ITERATION or enter not in self._enters:
            return False
        if enter.operation.attrs["is_constant"]:
            return False
        statements, guard = self.statements, self.statements.always
        self._add_arrivals(node, node.after)
        carried = self._carry(node.outputs[0], enter)
        self._back_values.append((carried, back))
        if self.flagged:
            # Its first token comes even if it is dead. A later one comes only if it is live.
            came, guard = self._flag(node, enter if self.partly_dead else _TRUE)
            self._back_flags.append((came, back))
            statements.note_arrival(node, guard)
            if self.partly_dead:
                live, also = self._flag(node, enter, "is live")
                self._back_flags.append((live, back))
                guard &= also
        waited = statements.reached(node.after)
        statements.note_arrival(node, statements.reached([node]) & waited)
        guard &= waited
        if guard is NEVER:
            statements.rule_out(node)
            return True
        variables = [carried.param]
        if node.outputs[1] in self.converter.readers:
            index = self._carry(INT32, np.array(1 - back_at, INT32))
            index.following = statements.new_variable(INT32)
            statements.assign(statements.always, index.following, np.array(back_at, INT32))
            variables.append(index.param)
        reads = enter.outputs[0] in self.converter.references
        if node.after or (reads and not node.operation.forwards_reference):
            variables[0] = statements.copy_of(node, variables[0], guard, statements.after(node))
        statements.define(node, guard, variables, variables[:1])
        return True

    def _add_arrivals(self, node: Node, sources: Sequence[Node] | None = None) -> None:
        """Defines the Enters and NextIterations that `node` reads, other than through a pair."""
        statements = self.statements
        for source in node.predecessors() if sources is None else sources:
            if source in statements.guards:
                continue
            if source.kind is Kind.NEXT_ITERATION:
                carried = self._carry(source.outputs[0], None)
                flag, guard = self._flag(source, _FALSE)
                self._back_values.append((carried, source))
                self._back_flags.append((flag, source))
                variable = carried.param
                statements.note_arrival(source, guard)
            else:
                came, guard, variable = self._invariant(source)
                statements.note_arrival(source, came)
            if source.kind is Kind.ENTER and not source.operation.attrs["is_constant"]:
                first = statements.always.given((self._first_iteration(), True))
                statements.note_arrival(source, statements.reached([source]) & first)
                guard &= first
            statements.define(source, guard, [variable], [variable])

    def _invariant(self, enter: Node) -> tuple[Guard, Guard, Output]:
        """Where the token of an Enter has come, where it is live, and its value."""
        is_special = enter.after or enter.inputs[0] in self.converter.references
        key = enter if is_special else enter.inputs[0]
        if key not in self._invariants:
            came = live = self.statements.always
            if self.partly_dead:
                came = self._flag(enter, enter)[1]
                live = came & self._flag(enter, enter, "is live")[1]
            self._invariants[key] = came, live, self._carry(enter.outputs[0], enter).param
        return self._invariants[key]

    def _first_iteration(self) -> Predicate:
        if self._first is None:
            carried = self._carry(BOOL, _TRUE)
            carried.following = self.statements.flag([])
            self._first = Predicate(carried.param, ("it is a later iteration", "it is the first"))
        return self._first
