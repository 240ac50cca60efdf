"""Gives a graph of Switch, Merge and frames the structured form of If and While nodes.

`liveness` guards each node of a frame, and `nesting` builds the If nodes. This module turns each
frame into a While node of the frame round it, with the bodies that `iterations` gives it.

A frame without a NextIteration runs once, so its nodes join the frame round it. What remains
unstructured is a frame that needs its own result to start, and a target inside a loop.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_

from anabranch.dataflow import nodes
from anabranch.dataflow.frames import Frame, analyse, dead_message, sort_topologically
from anabranch.dataflow.guards import NEVER, Guard, Predicate
from anabranch.dataflow.iterations import Loop, leaves, loop_for, may_have_effects
from anabranch.dataflow.liveness import Statements, UnstructuredError
from anabranch.dataflow.nesting import nest
from anabranch.dataflow.nodes import ROUTING, Kind, Names, Node, Operation, Output, Subgraph
from anabranch.dataflow.pruning import copy_whole
from anabranch.dataflow.references import reference_tensors
from anabranch.dataflow.timeout import check_while_compiling
from anabranch.support.limits import deep_recursion


def functionalize(subgraph: Subgraph, whole: bool = False) -> Subgraph:
    """A copy with no routing node, whose nodes are in an order in which they can be run.

    With `whole`, it keeps each node outside loops and branches, and each that nothing reads.
    """
    top = copy_whole(subgraph)
    changed: set[Subgraph] = set()
    with deep_recursion():
        for part in nodes.all_subgraphs(top):
            for node in part.nodes:
                if not changed.isdisjoint(node.bodies):
                    node.operation = nodes.without_record(node.operation)
                    changed.add(part)
            if any(node.kind in ROUTING for node in part.nodes):
                new = Converter(part).convert(whole and part is top)
                part.nodes, part.params = new.nodes, new.params
                part.results, part.targets = new.results, new.targets
                changed.add(part)
            else:
                part.nodes = analyse(part.nodes).order
    for part in changed:
        part.record = None
    return top


class Converter:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph = subgraph
        self.frames = analyse(subgraph.nodes, subgraph.results)
        self.names = Names(node.name for node in subgraph.nodes)
        self.references = reference_tensors(subgraph.nodes)
        self.readers = Counter(tensor for node in subgraph.nodes for tensor in node.inputs)
        self.loop_of: dict[Frame, Frame] = {self.frames.root: self.frames.root}
        self._members: defaultdict[Frame, list[Node | Frame]] = defaultdict(list)
        self._loops: dict[tuple[Frame, bool], Loop] = {}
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
        check_while_compiling()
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
        node = nodes.node_like(name, Operation(Kind.REQUIRE, "Require", attrs), (), tensors)
        node.origin = tensors[0].node.origin
        inputs = [statements.flag([guard]), *(statements.variables[x] for x in tensors)]
        statements.run(node, statements.always, inputs)
        return node

    def _target(self, statements: Statements, target: Node, name: str) -> Node:
        node = Node(name, nodes.NO_OP)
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
            self._loops[frame, partly_dead] = loop_for(self, frame, partly_dead)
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
        node = nodes.node_like(self.names.unique(frame.name or "while"), operation, (), params)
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
            statements.run(exit_.copy(operation=nodes.IDENTITY), where, [final[value]], (), exit_)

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
            if leaves(self.frames, member, frame) or may_have_effects(member):
                seen.add(mask)
        self._needed_enters[frame] = seen - {never}
        return self._needed_enters[frame]


def _bits(mask: int) -> list[int]:
    found = []
    while mask:
        found.append(mask.bit_length() - 1)
        mask ^= 1 << found[-1]
    return found
