"""Runs the part of a graph that one combination of fetches and feeds needs."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from anabranch.api.runner import Runner
from anabranch.dataflow.compiling import Array, Compiler, fetched
from anabranch.dataflow.evaluation import Meter, MissingOpsError, Run, constant_tensor, in_order
from anabranch.dataflow.executor import Executor
from anabranch.dataflow.feeding import declared
from anabranch.dataflow.first_runs import FirstRuns, OverBudget
from anabranch.dataflow.functionalizing import functionalize
from anabranch.dataflow.halves import is_half, widened
from anabranch.dataflow.missing import find_missing, missing_error
from anabranch.dataflow.nodes import (
    Kind,
    Node,
    Output,
    Slot,
    Subgraph,
    all_subgraphs,
    makes_strings,
)
from anabranch.dataflow.pruning import prune
from anabranch.dataflow.state import State, outside_traces
from anabranch.dataflow.strings import Host, is_string
from anabranch.dataflow.values import Reference, Store
from anabranch.support.collector import rare_collections
from anabranch.support.deadline import check_deadline, watching
from anabranch.support.errors import Error, UnsupportedError, execution_error
from anabranch.support.limits import deep_recursion
from anabranch.tracing.cells import Cell
from anabranch.tracing.scopes import is_tracing
from anabranch.tracing.tensor import Tensor

Outcome = tuple[list[Array], dict[Slot, Array]]  # the results, and the slots with new values

_UNLOCKED = nullcontext()


class PrunedGraph:
    """`backend` is the engine of `ab.function` that runs what is compiled."""

    def __init__(
        self,
        fed: Sequence[Output],
        fetches: Sequence[Output],
        targets: Sequence[Node],
        state: State,
        engine: str,
        backend: str = "native",
    ) -> None:
        self.subgraph = prune(fed, fetches, targets)
        self._fed, self._state = list(fed), state
        self._engine, self._backend = engine, backend
        operations = [x.operation for part in all_subgraphs(self.subgraph) for x in part.nodes]
        self._slots = list(dict.fromkeys(x.slot for x in operations if x.slot is not None))
        self._communicates = any(x.communicates for x in operations)
        if self._communicates:
            # The executor has one thread, in which the members could never meet.
            self._engine, self._backend = "native", backend if engine != "reference" else engine
        self._writes = any(x.writes for x in operations)
        self._changes_resources = any(x.changes_resources for x in operations)
        self._changes_state = (
            self._writes or self._changes_resources or any(slot.hidden for slot in self._slots)
        )
        self._first_runs = FirstRuns(self.subgraph) if self._engine == "auto" else None
        self._unfed = [node.name for node in self.subgraph.nodes if node.kind is Kind.PLACEHOLDER]
        ends = [*(declared(x)[0] for x in fed), *(x.dtype for x in fetches)]
        self._has_halves = any(dtype is None or is_half(dtype) for dtype in ends)
        self._executor = Executor()
        self._structured: Subgraph | None = None
        self._compiler: Compiler | None = None
        self._version = -1

    def run(self, feeds: list[Array]) -> list[Array]:
        """The results are new arrays. Variables change only if the whole run succeeds."""
        self._expect_feeds()
        if self._has_halves:
            feeds = [x.astype(widened(x.dtype), copy=False) for x in feeds]
        try:
            with self._state.locked() if self._changes_state else _UNLOCKED, self._transaction():
                if self._engine == "reference":
                    results, changes = self._interpret(feeds)
                elif self._first_runs and (outcome := self._interpret_if_sooner(feeds)):
                    results, changes = outcome
                else:
                    results, changes = self._run_compiled(feeds)
                if changes:
                    self._state.set_all(changes)
        except MissingOpsError as error:
            raise missing_error(self.subgraph, error) from None
        if self._has_halves:
            pairs = zip(results, self.subgraph.results, strict=True)
            return [x.astype(tensor.dtype) if is_half(tensor.dtype) else x for x, tensor in pairs]
        return results

    def as_function(self) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        """For use under a trace, which reads and writes the session's own variables."""
        self._expect_feeds()
        structured = self._structure()
        for result in structured.results:
            if is_string(result.dtype):
                raise UnsupportedError(
                    f"{result.node.origin!r} gives strings, which only Session.run can return"
                )

        def call(values: Sequence[Tensor]) -> list[Tensor]:
            cells = {slot: cell for slot in self._slots if (cell := self._state.cell(slot))}
            host = Host(self._state.resources)
            if is_tracing() and makes_strings(structured):
                host.stage_token()
            run = Run(in_order, cells, self._communicates, host)
            try:
                fed = [self._feed(at, value) for at, value in enumerate(values)]
                results = fetched(structured, run.start(structured, fed))
            except MissingOpsError as error:
                raise missing_error(self.subgraph, error) from None
            for slot, store in run.stores.items():
                if store.is_written and slot not in cells:
                    raise UnsupportedError(f"initialize the variable {slot.name!r} with run first")
                if store.is_written:
                    self._state.mark_changing(slot)
            return results

        return call

    def trace(self, feeds: Sequence[tuple[Any, Any]]) -> Runner:
        """The program that `run` would use for feeds of these dtypes and shapes."""
        self._choose_compiler()
        assert self._compiler is not None
        values = [self._state.cells[slot].content.constant for slot in self._compiler.passed]
        return self._compiler.trace([*feeds, *((x.dtype, x.shape) for x in values)])

    def _expect_feeds(self) -> None:
        if self._unfed:
            names = ", ".join(repr(f"{name}:0") for name in self._unfed)
            raise execution_error(ValueError)(f"the fetches need a feed for {names}")

    def _feed(self, position: int, value: Any) -> Any:
        """A value fed for the handle of a variable stands in for it during that run."""
        operation = self._fed[position].node.operation
        if operation.kind is Kind.VARIABLE and not operation.forwards_reference:
            assert operation.slot is not None
            return Reference([Store(operation.slot, Cell(value))], is_handle=True)
        return value

    def _structure(self) -> Subgraph:
        if self._structured is None:
            with rare_collections():
                self._structured = functionalize(self.subgraph)
        return self._structured

    def _transaction(self) -> AbstractContextManager[None]:
        return self._state.resources.all_or_nothing() if self._changes_resources else _UNLOCKED

    def _interpret_if_sooner(self, feeds: list[Array]) -> Outcome | None:
        """A run that fails is compiled too, so that what fails does not depend on the engine."""
        first_runs = self._first_runs
        if first_runs is None or not first_runs.admit(tuple(x.shape for x in feeds)):
            return None
        try:
            with self._transaction(), watching(first_runs.charge_step):
                return self._interpret(feeds, first_runs.charge)
        except (OverBudget, Error, MemoryError) as error:
            if isinstance(error, TimeoutError):
                raise
            first_runs.is_over = True
            first_runs.shapes.pop()
            return None

    def _interpret(self, feeds: list[Array], meter: Meter | None = None) -> Outcome:
        with outside_traces(), deep_recursion():
            values = {slot: self._state.value(slot) for slot in self._slots}
            cells = {slot: Cell(constant_tensor(x)) for slot, x in values.items() if x is not None}
            host = Host(self._state.resources, is_embedded=False)
            run = Run(self._executor, cells, False, host, meter)
            tensors = [
                host.constant(x) if is_string(x.dtype) else constant_tensor(x) for x in feeds
            ]
            fed = [self._feed(at, value) for at, value in enumerate(tensors)]
            results = fetched(self.subgraph, run.start(self.subgraph, fed))
            written = [store for store in run.stores.values() if store.is_written]
            # A value may be a view of a feed, which its owner is free to change.
            changes = {store.slot: np.array(store.cell.read(), order="C") for store in written}
            pairs = zip(results, self.subgraph.results, strict=True)
            arrays = [(np.array(x, order="C"), is_string(tensor.dtype)) for x, tensor in pairs]
            return [host.constants.decode(x) if is_text else x for x, is_text in arrays], changes

    def _run_compiled(self, feeds: list[Array]) -> Outcome:
        state = self._state
        try:
            if self._version != state.version:
                self._choose_compiler()
            compiler = self._compiler
            assert compiler is not None
            values = [state.cells[x].content.constant for x in compiler.passed]
            if first_runs := self._first_runs:
                self._first_runs = None
                for shapes in first_runs.shapes:
                    compiler.expect([*shapes, *(x.shape for x in values)])
            return compiler.run(feeds + values)
        except UnsupportedError as error:
            if self._engine == "native" or isinstance(error, MissingOpsError):
                raise
            message = f"this graph cannot be compiled, so it is interpreted, slowly: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            self._engine = "reference"
        return self._interpret(feeds)

    def _choose_compiler(self) -> None:
        """A variable that has kept its first value is compiled in, so weights are constants."""
        state = self._state
        with state.locked():
            cells = {slot: cell for slot in self._slots if (cell := state.cell(slot))}
            passed = [x for x in cells if self._writes or x.hidden or x in state.changing]
            baked = {x: cells[x].content.constant for x in cells.keys() - passed}
            old = self._compiler
            if old is None or old.passed != passed or old.baked.keys() != baked.keys():
                tensors = {slot: constant_tensor(value) for slot, value in baked.items()}
                self._compiler = Compiler(
                    self._structure(), self._feed, passed, tensors, self._backend, state.resources
                )
            self._version = state.version


def run_initializer(node: Node, state: State) -> None:
    """Runs what a file says to run once, less the parts that need ops which are missing.

    A fetch that needs what such a part sets up fails, as that is not initialised.
    """

    def can_run(parts: list[Node]) -> bool:
        check_deadline()
        return not find_missing(prune([], [], parts))

    parts, seen, pending = [], set(), [node]
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if part.kind is Kind.IDENTITY and not part.inputs:  # a mere group
                pending += reversed(part.after)
            else:
                parts.append(part)
    if not can_run(parts):
        parts = [part for part in parts if can_run([part])]
    if parts:
        PrunedGraph([], [], parts, state, "reference").run([])
