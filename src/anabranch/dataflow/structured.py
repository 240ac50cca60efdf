"""Runs If, Case and While nodes: at once on concrete values, and staged under a trace.

Only what really differs between branches, or changes round a loop, passes through the staged
node. The rest stays as it is, so constants stay known and handles stay the same objects.

A body that is sure to fail is not an error until control reaches it, as in TensorFlow. It is staged
as a failing check.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.dataflow.liveness import UnstructuredError
from anabranch.dataflow.nodes import Kind, Node, Output, Subgraph, forwarded
from anabranch.dataflow.values import Composite, Handle, Path, Reference, blank, or_fail_later, read
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import Type, forget_sizes, join
from anabranch.support.deadline import check_deadline
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import UNSET, Scope, context, is_tracing, unwrap
from anabranch.tracing.shapes import sizes
from anabranch.tracing.staging import stage_case, stage_loop
from anabranch.tracing.tensor import Tensor, known_value, to_tensor, with_weakness

Execute = Callable[[Subgraph, Sequence[Any]], list[Any]]
Place = tuple[int, Path | None]  # a value's position, and a part's path if it is composite


def truth(value: Any) -> Tensor:
    """As for TensorFlow's If: a scalar is true unless it is zero, an array unless it is empty."""
    if value.ndim == 0:
        return value if value.dtype == bool else value != 0
    holds = to_tensor(np.True_)
    for size in sizes(value):
        holds = xp.logical_and(holds, size != 0)
    return holds


def run_branches(execute: Execute, node: Node, inputs: Sequence[Any]) -> list[Any]:
    index, arguments, bodies = read(inputs[0]), inputs[1:], node.bodies
    if node.kind is Kind.IF:
        index, bodies = truth(index), bodies[::-1]
    elif index.ndim:
        raise ValueError(f"the branch index must be a scalar, found shape {index.shape}")
    if (known := known_value(index)) is not None:
        return execute(bodies[int(known) if 0 <= known < len(bodies) else -1], arguments)

    def trace(body: Subgraph) -> list[Any]:
        results = or_fail_later(lambda: execute(body, arguments))
        return [UNSET] * len(node.outputs) if results is UNSET else results

    joining = _Joining(node)
    staged = stage_case(
        index, [partial(trace, body) for body in bodies], reconcile=joining.reconcile
    )
    return joining.results(staged)


def _is_operand(value: Any) -> bool:
    return isinstance(value, Tensor | List)


def _is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, Reference) and isinstance(second, Reference):
        return first.stores == second.stores and _is_same(first.which, second.which)
    if not (_is_operand(first) and _is_operand(second)):
        return False
    a, b = unwrap(first), unwrap(second)
    if a is b or not isinstance(first, Tensor) or a.constant is None or b.constant is None:
        return a is b
    return a.type == b.type and a.constant.tobytes() == b.constant.tobytes()


def _is_visible(value: Any) -> bool:
    """Whether a value from a branch exists after the branch too."""
    if isinstance(value, Reference):
        return _is_visible(value.which)
    if not _is_operand(value):
        return isinstance(value, int | Handle)
    if unwrap(value).constant is not None:
        return True
    return context.scope is not None and context.scope.sees(unwrap(value).scope)


def _is_visible_outside(value: Any) -> bool:
    return isinstance(getattr(value, "which", value), int | Handle)


class _Joining:
    """Makes the results of the branches of one node into operands of equal structure."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._columns: list[list[Any]] = []
        self._builders: list[Callable[[list[Any]], Any]] = []
        self._scopes: Sequence[Scope] = ()

    def reconcile(self, scopes: Sequence[Scope], results: Sequence[list[Any]]) -> list[list[Any]]:
        self._scopes = scopes
        self._builders = [self._join(list(column)) for column in zip(*results, strict=True)]
        return [[column[at] for column in self._columns] for at in range(len(scopes))]

    def results(self, staged: list[Any]) -> list[Any]:
        return [build(staged) for build in self._builders]

    def _join(self, column: list[Any]) -> Callable[[list[Any]], Any]:
        given = [value for value in column if value is not UNSET]
        if not given:
            return lambda _: UNSET
        first = given[0]
        is_shared = len(given) > 1 and all(other is first for other in given)
        if is_shared or (all(_is_same(first, other) for other in given) and _is_visible(first)):
            return lambda _: first
        if all(isinstance(value, Composite) for value in given):
            return self._join_composites(column)
        if all(isinstance(value, Reference) for value in given):
            stores = list(dict.fromkeys(store for value in given for store in value.stores))

            def position(value: Reference) -> Tensor:
                return xp.take(np.array([*map(stores.index, value.stores)]), value.which)

            which = self._join_operands(self._within_each(position, column))
            return lambda staged: Reference(stores, first.is_handle, which(staged))
        return self._join_operands(self._within_each(read, column))

    def _join_composites(self, column: list[Any]) -> Callable[[list[Any]], Any]:
        parts = self._within_each(lambda value: value.parts(), column)
        builders = {}
        for path in dict.fromkeys(path for each in parts if each is not UNSET for path in each):
            found = [each if each is UNSET else each.get(path, UNSET) for each in parts]
            # A composite that lacks a part has a blank one, which is not the same as having none.
            is_lacking = any(each is not UNSET and path not in each for each in parts)
            builders[path] = self._join_operands(found) if is_lacking else self._join(found)
        return lambda staged: Composite({path: build(staged) for path, build in builders.items()})

    def _join_operands(self, column: list[Any]) -> Callable[[list[Any]], Any]:
        given = [value for value in column if value is not UNSET]
        if not all(map(_is_operand, given)):
            raise UnstructuredError(
                f"node {self._node.origin!r} chooses between TensorArrays or between tables"
            )
        type_ = unwrap(given[0]).type
        for value in given[1:]:
            type_ = _joined(type_, unwrap(value).type, self._node, "between its branches")
        self._columns.append([_strong(value) for value in column])
        position = len(self._columns) - 1
        return lambda staged: staged[position]

    def _within_each(self, action: Callable[[Any], Any], column: list[Any]) -> list[Any]:
        results = []
        for scope, value in zip(self._scopes, column, strict=True):
            with scope:
                results.append(value if value is UNSET else action(value))
        return results


def _strong(value: Any) -> Any:
    return with_weakness(value, False) if isinstance(value, Tensor) else value


class _RankChanges(UnstructuredError):
    node: Node | None = None


def _joined(first: Type, second: Type, node: Node, where: str) -> Type:
    joined = join(first, second)
    if joined is None:
        error = _RankChanges(f"a value changes its rank or type {where}: {first} against {second}")
        error.node = node
        raise error
    return joined


class _Changed(Exception):
    """The body has shown that more must be carried, so the loop is staged again."""


def run_loop(
    execute: Execute, node: Node, inputs: Sequence[Any], memory: dict[Place, Type]
) -> list[Any]:
    """`memory` keeps what earlier traces of this node found it must carry."""
    test, step = node.bodies

    def holds(values: Sequence[Any]) -> Tensor:
        return truth(read(execute(test, values)[0]))

    values = list(inputs)
    if not is_tracing():
        while holds(values):
            check_deadline()
            values = execute(step, values)
        return values
    first, may_peel = holds(values), True
    while known_value(first) is None or first:
        try:
            return _StagedLoop(execute, node, values, memory).stage(first, holds)
        except _Changed:
            continue
        except _RankChanges as error:
            # A variable may start as a scalar 0, and get its rank on a first trip that is certain.
            if error.node is not node or not may_peel or known_value(first) is None:
                raise
        values, may_peel = execute(step, values), False
        first = holds(values)
        memory.clear()
    return values


def passes_through(step: Subgraph, position: int, plainly: bool = False) -> bool:
    """Whether a loop variable keeps its value; if `plainly`, without waiting for anything."""
    tensor: Output = step.results[position]
    if plainly:
        return forwarded(tensor) is step.params[position]
    while tensor.node.is_copy:
        tensor = tensor.node.inputs[tensor.index]
    return tensor is step.params[position] or tensor.node.kind is Kind.ABSENT


class _StagedLoop:
    """A tensor is carried unless the body plainly passes it on. The rest is once it changes."""

    def __init__(
        self, execute: Execute, node: Node, values: list[Any], memory: dict[Place, Type]
    ) -> None:
        self._execute, self._node, self._memory = execute, node, memory
        self._values = values
        self._fixed = [passes_through(node.bodies[1], at) for at in range(len(values))]
        self._starts: dict[Place, Any] = {
            (at, None): _strong(value)
            for at, value in enumerate(values)
            if _is_operand(value) and not self._fixed[at]
        }
        opened = {at for at, path in memory if path is not None}
        self._parts: dict[int, Mapping[Path, Any]] = {
            at: {} if values[at] is UNSET else values[at].parts() for at in opened
        }
        for (at, path), type_ in memory.items():
            start = read(values[at]) if path is None else self._parts[at].get(path, UNSET)
            self._starts[at, path] = blank(type_) if start is UNSET else _strong(start)

    def stage(self, first: Tensor, holds: Callable[[Sequence[Any]], Tensor]) -> list[Any]:
        def trip(_: Tensor, carried: list[Any]) -> list[Any]:
            before = self._build(carried[1:])
            after = or_fail_later(lambda: self._execute(self._node.bodies[1], before))
            if after is UNSET:
                return carried
            leaves = self._take_apart(before, after, carried[1:])
            return [holds(self._build(leaves)), *leaves]

        outputs = stage_loop(
            to_tensor(UNBOUNDED),
            [_strong(first), *self._starts.values()],
            trip,
            tested=True,
            parallel_iterations=self._node.operation.attrs.get("parallel_iterations", 10),
            site=self._node,
        )
        return self._build(outputs[1:])

    def _build(self, leaves: Sequence[Any]) -> list[Any]:
        values = list(self._values)
        parts = {at: dict(each) for at, each in self._parts.items()}
        for (at, path), leaf in zip(self._starts, leaves, strict=True):
            if path is None:
                values[at] = leaf
            else:
                parts[at][path] = leaf
        for at, each in parts.items():
            values[at] = Composite(each)
        return values

    def _take_apart(self, before: list[Any], after: list[Any], carried: list[Any]) -> list[Any]:
        leaves = dict(zip(self._starts, carried, strict=True))
        known = len(self._memory)
        for at, (old, new) in enumerate(zip(before, after, strict=True)):
            if self._fixed[at] or new is UNSET or _is_same(old, new):
                continue
            if isinstance(new, Composite):
                old_parts: Mapping[Path, Any] = {} if old is UNSET else old.parts()
                new_parts = new.parts()
                for path in {**old_parts, **new_parts}:
                    part = old_parts.get(path, UNSET)
                    following = new_parts.get(path, UNSET)
                    if following is UNSET:
                        following = blank(unwrap(part).type)
                    self._carry(leaves, (at, path), part, following)
            elif _is_operand(read(new)):
                self._carry(leaves, (at, None), old, read(new))
            elif old is UNSET and _is_visible_outside(new):
                self._values[at] = new  # a handle, which every trip gives alike
                raise _Changed
            else:
                raise UnstructuredError(f"a handle changes round the loop {self._node.origin!r}")
        if len(self._memory) != known:
            raise _Changed
        return list(leaves.values())

    def _carry(self, leaves: dict[Place, Any], place: Place, old: Any, new: Any) -> None:
        type_ = unwrap(new).type
        if place in leaves:
            _joined(unwrap(old).type, type_, self._node, "round the loop")
            leaves[place] = _strong(new)
        elif not _is_same(old, new):
            self._memory[place] = forget_sizes(type_)
