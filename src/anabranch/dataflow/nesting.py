"""Turns guarded statements into a subgraph with nested If nodes.

Statements are placed last to first, each as late as its users allow, and an If takes in everything
under its predicate that is ready. So one conditional becomes one If, unless something outside it
lies between two of its parts, as in the gradient of a conditional. Then it becomes several.

A variable may be set by several statements, which is how a Merge is written. One that is used after
an If becomes an output of it. A branch that does not set it passes on its earlier value, or else
its fallback, or else an ABSENT node, which the guards make sure that nothing reads.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from anabranch.dataflow.guards import Guard, Predicate
from anabranch.dataflow.nodes import (
    ABSENT,
    IDENTITY,
    PARAMETER,
    Kind,
    Names,
    Node,
    Operation,
    Output,
    Subgraph,
    constant_node,
    node_like,
)
from anabranch.dataflow.timeout import check_while_compiling

# A tensor, or a node, which stands for the fact that it has run.
Variable = Output | Node
Fallbacks = Mapping[Variable, Output | np.ndarray]

_IF = Operation(Kind.IF, "If", forwards_reference=True, lazy_inputs=True)


@dataclass(eq=False, slots=True)
class Statement:
    """Where `guard` holds, runs a copy of `node` on `inputs`; without one, `outputs = inputs`."""

    guard: Guard
    node: Node | None
    inputs: Sequence[Output]
    outputs: Sequence[Output]
    after: Sequence[Variable] = ()

    def sets(self) -> Sequence[Variable]:
        return self.outputs if self.node is None else [*self.outputs, self.node]


def nest(
    name: str,
    statements: Sequence[Statement],
    params: Sequence[Output],
    results: Sequence[Output],
    targets: Sequence[Node],
    fallbacks: Fallbacks,
    names: Names,
) -> Subgraph:
    """The statements that `results` and `targets` need. They come in an order that can be run."""
    steps = _Scheduler(statements, [*results, *targets]).schedule()
    builder = _SubgraphBuilder(None, names, fallbacks)
    own_params = [builder.parameter(param) for param in params]
    builder.values.update(zip(params, own_params, strict=True))
    builder.emit(steps)
    own_results = [builder.value(result) for result in results]
    return Subgraph(name, builder.nodes, own_params, own_results, builder.controls(targets))


@dataclass(eq=False)
class _Choice:
    predicate: Predicate
    opened: int
    sides: tuple[list["Step"], list["Step"]] = field(default_factory=lambda: ([], []))
    exports: dict[Variable, None] = field(default_factory=dict)


Step = Statement | _Choice


class _Scheduler:
    """Works backwards, so its clock runs from the end of the program to the start.

    A guard is scheduled like a statement that uses its predicate, and is used by all under it.
    """

    def __init__(self, statements: Sequence[Statement], roots: Sequence[Variable]) -> None:
        self._rank = {statement: rank for rank, statement in enumerate(statements)}
        self._setters: defaultdict[Variable, list[Statement]] = defaultdict(list)
        for statement in statements:
            for variable in statement.sets():
                self._setters[variable].append(statement)
        self._clock = itertools.count(1)
        self._last_use: dict[Variable, int] = dict.fromkeys(roots, 0)
        self._ready: defaultdict[Guard, list[tuple[int, int, Statement | Predicate]]]
        self._ready = defaultdict(list)
        self._announced: dict[tuple[Guard, Predicate], int] = {}
        self._open: list[_Choice] = []
        self._open_guards: set[Guard] = set()
        self._root = Guard()
        self._users: dict[Statement | Guard, int] = {}
        self._needs: dict[Statement | Guard, list[Statement | Guard]] = {}
        first: list[Statement | Guard] = [s for x in roots for s in self._setters.get(x, ())]
        self._count_users(first)
        self._release(first)

    def schedule(self) -> list[Step]:
        steps: list[Step] = []
        self._drain(self._root, steps)
        assert not any(self._users.values()), "the statements form a cycle"
        return steps

    def _count_users(self, first: list[Statement | Guard]) -> None:
        stack = list(first)
        while stack:
            item = stack.pop()
            self._users[item] = self._users.get(item, 0) + 1
            if item in self._needs:
                continue
            needs: list[Statement | Guard] = []
            if isinstance(item, Statement):
                needs = [s for x in (*item.inputs, *item.after) for s in self._setters.get(x, ())]
                needs.append(item.guard)
            elif item.parent is not None and item.literal is not None:
                needs = [item.parent, *self._setters.get(item.literal[0].variable, ())]
            else:
                self._root = item
            self._needs[item] = needs
            stack += needs

    def _release(self, items: list[Statement | Guard]) -> None:
        while items:
            item = items.pop()
            self._users[item] -= 1
            if self._users[item]:
                continue
            if isinstance(item, Guard):
                items += self._needs[item]
            else:
                self._announce(item)

    def _announce(self, statement: Statement) -> None:
        """Tells the guards round a statement, up to one that is open, that it is ready."""
        guard, key = statement.guard, -self._rank[statement]
        heapq.heappush(self._ready[guard], (key, next(self._clock), statement))
        while guard.parent is not None and guard.literal and guard not in self._open_guards:
            predicate = guard.literal[0]
            guard = guard.parent
            if self._announced.get((guard, predicate), 1) <= key:
                break
            self._announced[guard, predicate] = key
            heapq.heappush(self._ready[guard], (key, next(self._clock), predicate))

    def _drain(self, guard: Guard, steps: list[Step]) -> None:
        ready = self._ready[guard]
        while ready:
            key, _, item = heapq.heappop(ready)
            if isinstance(item, Statement):
                steps.append(item)
                self._place(item)
            elif self._announced.get((guard, item)) == key:
                del self._announced[guard, item]
                steps.append(self._choose(guard, item))

    def _choose(self, guard: Guard, predicate: Predicate) -> _Choice:
        self._last_use.setdefault(predicate.variable, next(self._clock))
        choice = _Choice(predicate, next(self._clock))
        sides = [guard.given((predicate, side)) for side in (False, True)]
        self._open.append(choice)
        self._open_guards.update(sides)
        while any(self._ready[side] for side in sides):
            for side, steps in zip(sides, choice.sides, strict=True):
                self._drain(side, steps)
        self._open_guards.difference_update(sides)
        return self._open.pop()

    def _place(self, statement: Statement) -> None:
        now = next(self._clock)
        for variable in statement.sets() if self._open else ():
            last_use = self._last_use.get(variable, now)
            for choice in reversed(self._open):
                if choice.opened < last_use or variable in choice.exports:
                    break
                choice.exports[variable] = None
        for variable in (*statement.inputs, *statement.after):
            self._last_use.setdefault(variable, now)
        self._release(list(self._needs[statement]))


class _SubgraphBuilder:
    """The nodes of one subgraph, and what each variable is there so far."""

    def __init__(
        self, parent: "_SubgraphBuilder | None", names: Names, fallbacks: Fallbacks
    ) -> None:
        self.nodes: list[Node] = []
        self.values: dict[Variable, Output | Node] = {}
        self.captures: dict[Output, Output] = {}  # the parameter for each of the parent's tensors
        self._parent = parent
        self._names = names
        self._fallbacks = fallbacks

    def emit(self, steps: list[Step]) -> None:
        for step in reversed(steps):
            if isinstance(step, _Choice):
                self._emit_if(step)
                continue
            values = [self.value(variable) for variable in step.inputs]
            if step.node is not None:
                node = self._add(step.node.copy(values, self.controls(step.after)))
                self.values[step.node] = node
                values = node.outputs
            self.values.update(zip(step.outputs, values, strict=True))

    def parameter(self, like: Output) -> Output:
        name = self._names.unique("argument")
        return self._add(node_like(name, PARAMETER, (), [like])).outputs[0]

    def value(self, variable: Variable) -> Output:
        found = self.find(variable)
        if found is not None:
            return self.as_tensor(variable, found)
        fallback = self._fallbacks.get(variable)
        if isinstance(fallback, Output):
            return self.value(fallback)
        if isinstance(variable, Node) or fallback is not None:
            return self._constant(np.array(False) if fallback is None else fallback)
        return self._add(node_like(self._names.unique("absent"), ABSENT, (), [variable])).outputs[0]

    def controls(self, variables: Sequence[Variable]) -> list[Node]:
        nodes = []
        for found in map(self.find, variables):
            if isinstance(found, Output) and found.node.operation.lazy_inputs:
                # An edge from the node itself would not ask for this output.
                found = self._add(node_like(self._names.unique("done"), IDENTITY, [found], [found]))
            if found is not None:
                nodes.append(found.node if isinstance(found, Output) else found)
        return list(dict.fromkeys(nodes))

    def find(self, variable: Variable) -> Output | Node | None:
        if variable not in self.values and self._parent is not None:
            outside = self._parent.find(variable)
            if outside is not None:
                self.values[variable] = self.capture(self._parent.as_tensor(variable, outside))
        return self.values.get(variable)

    def capture(self, outside: Output) -> Output:
        if outside not in self.captures:
            self.captures[outside] = self.parameter(outside)
        return self.captures[outside]

    def as_tensor(self, variable: Variable, found: Output | Node) -> Output:
        """A control edge gets into or out of a body as a constant that waits for its source."""
        if isinstance(found, Node):
            found = self.values[variable] = self._constant(np.array(True), [found])
        return found

    def _constant(self, value: np.ndarray, after: Sequence[Node] = ()) -> Output:
        return self._add(constant_node(self._names.unique("flag"), value, after)).outputs[0]

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _emit_if(self, choice: _Choice) -> None:
        check_while_compiling()
        predicate = self.value(choice.predicate.variable)
        name = self._names.unique(f"{predicate.node.origin}/if")
        builders = [_SubgraphBuilder(self, self._names, self._fallbacks) for _ in choice.sides]
        results = []
        for builder, steps in zip(builders, choice.sides, strict=True):
            builder.emit(steps)
            results.append([builder.value(variable) for variable in choice.exports])
        arguments = list({**builders[0].captures, **builders[1].captures})
        bodies = [
            Subgraph(f"{name}/{side}", builder.nodes, [*map(builder.capture, arguments)], own)
            for side, builder, own in zip(("else", "then"), builders, results, strict=True)
        ]
        pairs = zip(choice.exports, results[0], strict=True)
        likes = [variable if isinstance(variable, Output) else token for variable, token in pairs]
        node = self._add(node_like(name, _IF, [predicate, *arguments], likes))
        node.bodies = bodies[1], bodies[0]
        node.origin = predicate.node.origin
        self.values.update(zip(choice.exports, node.outputs, strict=True))
