"""Gives a graph of Switch, Merge and frames the structured form of If and While nodes.

`liveness` guards each node of a frame, and `nesting` builds the If nodes. This module turns each
frame into a While node of the frame round it, in the simplest of three forms that is exact:

- A plain loop, where one predicate sends every variable either round again or out.
- A loop that runs whole iterations and carries a flag for whether one follows, and a value for each
  Exit. It serves tests with effects, several ways out, and Enters that last for one iteration.
- The same with a flag for each variable, where some may be dead or missing while others go on.

A frame without a NextIteration runs once, so its nodes join the frame round it. What remains
unstructured is a frame that needs its own result to start, and a target inside a loop.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_, or_
from typing import Literal

import numpy as np

from anabranch.graphs.frames import Frame, analyse, sort_topologically
from anabranch.graphs.guards import NEVER, Guard, Predicate
from anabranch.graphs.liveness import Statements, UnstructuredError
from anabranch.graphs.nesting import Statement, nest
from anabranch.graphs.nodes import (
    BOOL,
    IDENTITY,
    INT32,
    NO_OP,
    ROUTING,
    Kind,
    Names,
    Node,
    Operation,
    Output,
    Subgraph,
    all_subgraphs,
    node_like,
    without_record,
)
from anabranch.graphs.pruning import copy_whole
from anabranch.graphs.references import reference_tensors
from anabranch.ir.limits import deep_recursion

_TRUE, _FALSE = np.array(True), np.array(False)


def functionalize(subgraph: Subgraph, whole: bool = False) -> Subgraph:
    """A copy with no routing node, whose nodes are in an order in which they can be run.

    With `whole`, it keeps each node outside loops and branches, and each that nothing reads.
    """
    top = copy_whole(subgraph)
    changed: set[Subgraph] = set()
    with deep_recursion():
        for part in all_subgraphs(top):
            for node in part.nodes:
                if not changed.isdisjoint(node.bodies):
                    node.operation = without_record(node.operation)
                    changed.add(part)
            if any(node.kind in ROUTING for node in part.nodes):
                new = _Converter(part).convert(whole and part is top)
                part.nodes, part.params = new.nodes, new.params
                part.results, part.targets = new.results, new.targets
                changed.add(part)
            else:
                part.nodes = analyse(part.nodes).order
    for part in changed:
        part.record = None
    return top


def dead_message(name: str, reason: str) -> str:
    return f"{name!r} is dead, so it has no value: {reason}"


@dataclass
class _Carried:
    """A variable of a While node. It starts as a constant, or as a fact about an Enter."""

    param: Output
    start: Node | np.ndarray | None
    following: Output | None = None  # None for one that never changes
    fact: Literal["value", "is live", "has come"] = "value"


@dataclass
class _Loop:
    carried: list[_Carried]
    bodies: tuple[Subgraph, Subgraph]
    # For each Exit that can be live, the variables that hold its value and, unless that is
    # certain, whether it has one.
    exits: dict[Node, tuple[Output, Output | None]] = field(default_factory=dict)


class _Converter:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self.frames = analyse(subgraph.nodes, subgraph.results)
        self.names = Names(node.name for node in subgraph.nodes)
        self.references = reference_tensors(subgraph.nodes)
        self.readers = Counter(tensor for node in subgraph.nodes for tensor in node.inputs)
        self.loop_of: dict[Frame, Frame] = {self.frames.root: self.frames.root}
        self._members: defaultdict[Frame, list[Node | Frame]] = defaultdict(list)
        self._loops: dict[tuple[Frame, bool], _Loop] = {}
        self._needed_enters: dict[Frame, set[int]] = {}
        for node in self.frames.order:
            self._members[self.loop_of[self.frames.runs_in[node]]].append(node)
            frame = self.frames.sends_to[node]
            if node.kind is Kind.ENTER:
                outer = self.loop_of[self.frames.runs_in[node]]
                self.loop_of[frame] = frame if frame.next_iterations else outer
                if frame.next_iterations and node is frame.enters[-1]:
                    self._members[outer].append(frame)
        for frame, members in self._members.items():
            self._members[frame] = self._with_loops_as_nodes(frame, members)

    def convert(self, whole: bool) -> Subgraph:
        root, subgraph = self.frames.root, self.subgraph
        statements = Statements(self.names, self.references, self.readers)
        for member in self._members[root]:
            if isinstance(member, Node) and member.kind is Kind.PARAMETER:
                statements.define(member, statements.always, member.outputs, member.outputs)
            else:
                self.add(statements, member)
        results = [self._result(statements, tensor) for tensor in subgraph.results]
        targets = self._keep_all(statements) if whole else []
        for target in subgraph.targets:
            if target not in statements.finished:
                frame = self.frames.runs_in[target]
                raise UnstructuredError(f"the target {target.name!r} is inside {frame}")
            targets.append(self._target(statements, target, self.names.unique(target.name)))
        return nest(
            subgraph.name,
            statements.items,
            subgraph.params,
            results,
            targets,
            statements.fallbacks,
            self.names,
        )

    def add(self, statements: Statements, member: Node | Frame) -> None:
        if isinstance(member, Frame):
            self._add_loop(statements, member)
        elif self._starts_loop(member):
            statements.note_arrival(member, statements.reached(member.predecessors()))
            variable = statements.passed_on(member)
            statements.define(member, statements.guard_of(member), [variable], [variable])
        else:
            statements.add(member)

    def members(self, frame: Frame) -> list[Node | Frame]:
        return self._members[frame]

    def _starts_loop(self, node: Node) -> bool:
        return node.kind is Kind.ENTER and bool(self.frames.sends_to[node].next_iterations)

    def _with_loops_as_nodes(self, frame: Frame, members: list[Node | Frame]) -> list[Node | Frame]:
        """Orders a frame's members so that each loop in it can run from start to end at once."""
        if not any(isinstance(member, Frame) for member in members):
            return members
        places = {member: place for place, member in enumerate(members)}

        def sources(member: Node | Frame) -> Sequence[Node | Frame]:
            if isinstance(member, Frame):
                return member.enters
            found: list[Node | Frame] = []
            for source in member.predecessors():
                inner = self.loop_of[self.frames.runs_in[source]]
                if source.kind is Kind.EXIT and inner is not frame:
                    found.append(inner)
                elif source in places and source.kind is not Kind.NEXT_ITERATION:
                    found.append(source)
            return found

        order = sort_topologically(members, sources, lambda _: False)
        if len(order) < len(members):
            placed = set(order)
            stuck = next(x for x in members if isinstance(x, Frame) and x not in placed)
            enter = next(node for node in stuck.enters if node not in placed)
            raise UnstructuredError(
                f"the Enter {enter.name!r} of {stuck} waits for a result of a loop that has yet to"
                " get all of its own inputs. Give each loop a frame name of its own."
            )
        return order

    def _result(self, statements: Statements, tensor: Output) -> Output:
        guard = statements.guards[tensor]
        if guard is statements.always:
            return statements.variables[tensor]
        node = self._required(statements, [tensor], self.names.unique(f"{tensor.node.name}/live"))
        return node.outputs[0]

    def _required(self, statements: Statements, tensors: Sequence[Output], name: str) -> Node:
        guard = statements.guards[tensors[0]]
        reason = "it can never be live" if guard is NEVER else f"it is live only when {guard}"
        attrs = {"message": dead_message(tensors[0].name, reason)}
        node = node_like(name, Operation(Kind.REQUIRE, "Require", attrs), (), tensors)
        node.origin = tensors[0].node.origin
        inputs = [statements.flag([guard]), *(statements.variables[x] for x in tensors)]
        statements.run(node, statements.always, inputs)
        return node

    def _target(self, statements: Statements, target: Node, name: str) -> Node:
        node = Node(name, NO_OP)
        statements.run(node, statements.always, [], statements.finished[target])
        return node

    def _keep_all(self, statements: Statements) -> list[Node]:
        kept = [x.node for x in statements.items if x.guard is statements.always and x.node]
        for node in statements.bypassed:
            node.operation = replace(node.operation, is_feedable=False)
        used = {source for node in self.subgraph.nodes for source in node.predecessors()}
        for node in self.subgraph.nodes:
            if node in used or self.frames.sends_to[node] is not self.frames.root:
                continue
            if node.kind is Kind.SWITCH or statements.guards[node] is statements.always:
                continue
            if node.outputs and not node.operation.has_effects:
                kept.append(self._required(statements, node.outputs, node.name))
            else:
                kept.append(self._target(statements, node, node.name))
        return kept

    def _add_loop(self, statements: Statements, frame: Frame) -> None:
        guards = [statements.guards[enter] for enter in frame.enters]
        guard = self._guard_of_loop(frame, guards, statements.always)
        arrivals = [statements.reached([enter]) for enter in frame.enters]
        started = statements.any_of(arrivals, frame.enters[0])
        for exit_ in frame.exits:
            statements.note_arrival(exit_, started)
        if guard is NEVER:
            for exit_ in frame.exits:
                statements.rule_out(exit_)
            return
        partly_dead = any(each is NEVER or not each.literals <= guard.literals for each in guards)
        if (frame, partly_dead) not in self._loops:
            self._loops[frame, partly_dead] = _loop(self, frame, partly_dead)
        loop = self._loops[frame, partly_dead]

        inputs = []
        for carried in loop.carried:
            if not isinstance(carried.start, Node):
                inputs.append(statements.new_variable(carried.param))
                if carried.start is not None:
                    statements.assign(guard, inputs[-1], carried.start)
            elif carried.fact == "is live":
                inputs.append(statements.flag([statements.guards[carried.start]]))
            elif carried.fact == "has come":
                inputs.append(statements.flag([statements.reached([carried.start])]))
            else:
                inputs.append(statements.variables[carried.start.outputs[0]])
        params = [carried.param for carried in loop.carried]
        attrs = {"parallel_iterations": frame.parallel_iterations}
        operation = Operation(Kind.WHILE, "While", attrs, forwards_reference=True, lazy_inputs=True)
        node = node_like(self.names.unique(frame.name or "while"), operation, (), params)
        node.bodies = loop.bodies
        final = dict(zip(params, statements.run(node, guard, inputs), strict=True))

        for exit_ in frame.exits:
            if exit_ not in loop.exits:
                statements.rule_out(exit_)
                continue
            value, reached = loop.exits[exit_]
            where = guard
            if reached is not None:
                subject = f"{frame} ends {{}} a live value for the Exit {exit_.name!r}"
                phrases = subject.replace("{}", "without", 1), subject.replace("{}", "with", 1)
                where = guard.given((Predicate(final[reached], phrases), True))
            statements.run(exit_.copy(operation=IDENTITY), where, [final[value]], (), exit_)

    def _guard_of_loop(self, frame: Frame, guards: list[Guard], always: Guard) -> Guard:
        """What must hold for the frame to give a result, have an effect or go round."""
        ways = [
            reduce(and_, (guards[at] for at in _bits(mask)), always)
            for mask in self._enters_needed(frame)
        ]
        ways = [guard for guard in dict.fromkeys(ways) if guard is not NEVER]
        if not ways:
            return NEVER
        return ways[0].keeping(frozenset.intersection(*(guard.literals for guard in ways)))

    def _enters_needed(self, frame: Frame) -> set[int]:
        """For each thing that the first iteration can be seen to do, a mask of Enters it needs."""
        if frame in self._needed_enters:
            return self._needed_enters[frame]
        never = -1
        masks = {enter: 1 << at for at, enter in enumerate(frame.enters)}
        seen = set()
        for member in self._members[frame]:
            if isinstance(member, Frame):
                ways = [
                    reduce(or_, (masks[member.enters[at]] for at in _bits(mask)), 0)
                    for mask in self._enters_needed(member)
                ]
                mask = reduce(and_, ways, never)
                masks.update(dict.fromkeys(member.exits, mask))
                seen.add(mask)
                continue
            if member.kind is Kind.MERGE:
                mask = reduce(and_, (masks.get(x.node, never) for x in member.inputs))
            elif member.kind is Kind.CONTROL_TRIGGER:
                mask = 0
            else:
                mask = reduce(or_, (masks.get(x, never) for x in member.predecessors()))
            if member.kind is not Kind.NEXT_ITERATION:
                masks[member] = mask
            if _leaves(self, member, frame) or _has_effects(member):
                seen.add(mask)
        self._needed_enters[frame] = seen - {never}
        return self._needed_enters[frame]


def _bits(mask: int) -> list[int]:
    found = []
    while mask:
        found.append(mask.bit_length() - 1)
        mask ^= 1 << found[-1]
    return found


def _leaves(converter: _Converter, node: Node, frame: Frame) -> bool:
    """Whether `node` sends its input out of the current iteration of `frame`."""
    leaving = node.kind in (Kind.EXIT, Kind.NEXT_ITERATION)
    return leaving and converter.frames.runs_in[node] is frame


def _has_effects(node: Node) -> bool:
    return node.operation.has_effects or bool(node.bodies)


def _loop(converter: _Converter, frame: Frame, partly_dead: bool) -> _Loop:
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
        self, converter: _Converter, frame: Frame, partly_dead: bool, flagged: bool
    ) -> None:
        self.converter, self.frame = converter, frame
        self.partly_dead, self.flagged = partly_dead, flagged
        self.statements = Statements(converter.names, converter.references, converter.readers)
        self.carried: list[_Carried] = []
        self.leaving: dict[Node, tuple[Guard, Output]] = {}  # for each Exit and NextIteration
        self._back_values: list[tuple[_Carried, Node]] = []
        self._back_flags: list[tuple[_Carried, Node]] = []
        self._invariants: dict[Output | Node, tuple[Guard, Guard, Output]] = {}
        self._first: Predicate | None = None
        self._enters = set(frame.enters)
        for member in converter.members(frame):
            if isinstance(member, Node) and self._add_loop_merge(member):
                continue
            for node in [member] if isinstance(member, Node) else ():
                self._add_arrivals(node)
            if isinstance(member, Node) and _leaves(converter, member, frame):
                statements = self.statements
                self.leaving[member] = statements.guard_of(member), statements.passed_on(member)
            else:
                converter.add(self.statements, member)

    def goes_on_as_one(self) -> bool:
        guards = [self.leaving[node][0] for node in self.frame.next_iterations]
        return all(
            guard.literals == guards[0].literals and (guard is NEVER) == (guards[0] is NEVER)
            for guard in guards
        )

    def plain_loop(self) -> _Loop | None:
        statements, onward = self.statements, self.leaving[self.frame.next_iterations[0]][0]
        if self._back_flags or not self._one_way_out() or len(onward.literals) != 1:
            return None
        [(predicate, side)] = onward.literals
        params = {carried.param for carried in self.carried}
        exits = {node: self.leaving[node][1] for node in self.frame.exits}
        # The test and the step each compute what they need from before the predicate.
        repeats_effects = any(
            x.node and _has_effects(x.node) and (predicate, side) not in x.guard.literals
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
        return _Loop(self.carried, (test, step), {x: (exits[x], None) for x in exits})

    def general_loop(self) -> _Loop:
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
        return _Loop(self.carried, (test, step), exits)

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

    def _carry(self, like: Output | np.dtype, start: Node | np.ndarray | None) -> _Carried:
        self.carried.append(_Carried(self.statements.new_variable(like), start))
        return self.carried[-1]

    def _flag(
        self,
        node: Node,
        start: Node | np.ndarray,
        fact: Literal["is live", "has come"] = "has come",
    ) -> tuple[_Carried, Guard]:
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


def repeated_exit_message(exit_: Node) -> str:
    return f"the Exit {exit_.name!r} gets a live value in more than one iteration of its frame"
