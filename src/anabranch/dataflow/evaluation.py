"""What one node does with its inputs. The executor and the compiler both call this."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from anabranch.arrays.effects import require
from anabranch.dataflow.halves import widened
from anabranch.dataflow.nodes import BOOL, Kind, Node, Output, Slot, Subgraph
from anabranch.dataflow.strings import Host, is_string
from anabranch.dataflow.structured import run_branches, run_loop
from anabranch.dataflow.timeout import check_while_compiling
from anabranch.dataflow.values import Reference, Store, read
from anabranch.distributed.placement import device_of_field
from anabranch.ir.primitive import locate
from anabranch.support.deadline import check_deadline
from anabranch.support.errors import Error, ExecutionError, UnsupportedError, execution_error
from anabranch.support.limits import enforce, limit
from anabranch.tracing.cells import Cell
from anabranch.tracing.scopes import UNSET, context, is_tracing
from anabranch.tracing.tensor import Tensor, from_array, known_value, to_dtype, with_weakness

T = TypeVar("T")
Engine = Callable[["Run", Subgraph, Sequence[Any]], list[Any]]
Meter = Callable[[Node, Sequence[Any], Sequence[Any]], None]  # a node, its inputs and outputs


class MissingOpsError(UnsupportedError):
    """An op that no engine has, so that interpreting the graph would not help."""


class Run:
    """One run of a graph, or one trace of it."""

    def __init__(
        self,
        engine: Engine,
        cells: Mapping[Slot, Cell],
        communicates: bool,
        host: Host,
        meter: Meter | None = None,
    ) -> None:
        """A slot that has no cell is uninitialised. `meter` is told of each node that has run."""
        self.stores: dict[Slot, Store] = {}
        self.host = host
        self._engine, self._meter = engine, meter
        self._cells = cells
        self._place = cache(partial(device_of_field, has_collectives=communicates))
        self._calls: tuple[Any, ...] = ()  # tells apart the uses of a body that several share
        self._by_site: dict[Hashable, Any] = {}
        self._traced, self._most_traced = 0, limit("NODES")

    def execute(self, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        return self._engine(self, subgraph, arguments)

    def start(self, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        outer, context.run = context.run, context.scope
        try:
            return self.execute(subgraph, arguments)
        finally:
            context.run = outer

    def store(self, node: Node) -> Store:
        slot = node.operation.slot
        assert slot is not None
        if slot not in self.stores:
            self.stores[slot] = Store(slot, self._cells.get(slot))
        return self.stores[slot]

    def once(self, node: Node, make: Callable[[], T]) -> T:
        """What `make` gives: afresh when running, but the same each time that `node` is traced."""
        if not is_tracing():
            return make()
        site = node, self._calls
        if site not in self._by_site:
            self._by_site[site] = make()
        return self._by_site[site]

    def enter(self, node: Node) -> tuple[str | None, Any]:
        """Gives ops the origin and the device of `node`. The caller puts back those it returns."""
        outer = context.origin, context.device
        if node.device:
            context.device = self._place(node.device, context.device)
        context.origin = f"node {node.origin!r} ({node.type})"
        return outer

    def evaluate(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        self._check_limits()
        outer = self.enter(node)
        try:
            outputs = self._evaluate(node, inputs)
            if self._meter:
                self._meter(node, inputs, outputs)
            if node.operation.gradient and is_tracing():
                return node.operation.gradient(node, inputs, list(outputs))
            return outputs
        except (Error, TypeError, ValueError, IndexError, ArithmeticError) as error:
            if "\n  at " in str(error):  # raised deeper, where it was named
                if isinstance(error, Error):
                    raise
                error.args = (str(error).partition("\n  at ")[0],)
            raise _named(error, str(context.origin), inputs) from error
        finally:
            context.origin, context.device = outer

    def _check_limits(self) -> None:
        """A loop's test and body may be traced several times, and nesting multiplies that."""
        if not is_tracing():
            check_deadline()
            return
        self._traced += 1
        if self._traced > self._most_traced:
            enforce("NODES", self._traced, f"compiling has traced {self._traced:,} nodes")
        check_while_compiling()

    def _evaluate(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        operation = node.operation
        kind = operation.kind
        if kind is Kind.COMPUTE:
            return self._compute(node, inputs)
        if kind is Kind.CONSTANT:
            value = operation.attrs["value"]
            return [self.host.constant(value) if is_string(value.dtype) else constant_tensor(value)]
        if not operation.forwards_reference:
            inputs = [read(value) for value in inputs]
        if kind is Kind.IDENTITY:
            return inputs
        if node.bodies:
            return self._enter_bodies(node, inputs)
        if kind is Kind.PREDICATE:
            return [inputs[0] if inputs[0] is UNSET else scalar_predicate(node, inputs[0])]
        if kind is Kind.ABSENT:
            return [UNSET]
        if kind is Kind.REQUIRE:
            return _required(operation.attrs["message"], inputs[0], inputs[1:])
        if kind is Kind.VARIABLE:
            return [Reference([self.store(node)], is_handle=not operation.forwards_reference)]
        if kind is Kind.PLACEHOLDER:
            raise execution_error(ValueError)(f"the placeholder {node.name!r} needs a feed")
        assert kind is Kind.MISSING, kind
        raise MissingOpsError(f"{operation.refusal} is not implemented")

    def _compute(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        operation = node.operation
        assert operation.function is not None
        kept = operation.reference_inputs
        values = inputs[:kept] + [read(value) for value in inputs[kept:]]
        if any(value is UNSET for value in values):
            raise ExecutionError("an input has no value, as the branch that makes it did not run")
        if not all(isinstance(value, Reference) for value in values[:kept]):
            # Freezing a model leaves such nodes in its training branches, which nobody takes.
            raise ExecutionError("the first input must be a variable, but it is a plain value")
        results = operation.function(self, node, values)
        return [with_weakness(x, False) if isinstance(x, Tensor) else x for x in results]

    def _enter_bodies(self, node: Node, inputs: list[Any]) -> list[Any]:
        outer = self._calls
        self._calls = self.once(node, lambda: (object(),))
        try:
            if node.kind is Kind.CALL:
                return self.execute(node.bodies[0], inputs)
            if node.kind is Kind.WHILE:
                return run_loop(self.execute, node, inputs, self.once(node, dict))
            if inputs[0] is UNSET:
                raise ExecutionError("the predicate has no value, as its branch did not run")
            return run_branches(self.execute, node, inputs)
        finally:
            self._calls = outer


def in_order(run: Run, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
    """The engine for what `functionalize` gives: each node in turn. Under a trace, it compiles."""
    values = dict(zip(subgraph.params, arguments, strict=True))
    evaluate_nodes(run, subgraph.nodes, values)
    return [values[tensor] for tensor in subgraph.results]


def evaluate_nodes(run: Run, nodes: Sequence[Node], values: dict[Output, Any]) -> None:
    for node in nodes:
        if node.kind is not Kind.PARAMETER:
            outputs = run.evaluate(node, [values[tensor] for tensor in node.inputs])
            values.update(zip(node.outputs, outputs, strict=True))


def constant_tensor(array: Any) -> Tensor:
    """Wraps an array that nothing will change, without copying it."""
    return from_array(array.astype(to_dtype(widened(array.dtype)), order="C", copy=False))


def scalar_predicate(node: Node, value: Any) -> Tensor:
    if not isinstance(value, Tensor) or value.dtype != BOOL or value.ndim:
        found = f"shape {list(value.shape)}" if getattr(value, "dtype", None) == BOOL else value
        message = f"the predicate must be a scalar bool, found {found}"
        raise execution_error(ValueError)(locate(message, f"node {node.origin!r}"))
    return value


def _required(message: str, holds: Tensor, values: list[Any]) -> list[Any]:
    known = known_value(holds)
    if (known is not None and not known) or any(value is UNSET for value in values):
        raise ExecutionError(message)
    if known is None and not all(isinstance(value, Tensor) for value in values):
        raise UnsupportedError(f"only tensors may be dead when compiled; {message}")
    return values if known is not None else [require(holds, value, message) for value in values]


def _named(error: Exception, origin: str, inputs: Sequence[Any]) -> Error:
    """The error that users get for a node which fails."""
    message = locate(str(error), origin)
    if isinstance(error, Error):
        return type(error)(message)
    lacks_sizes = any(isinstance(value, Tensor) and None in value.shape for value in inputs)
    if is_tracing() and (lacks_sizes or isinstance(error, TypeError)):
        return UnsupportedError(message)  # it may well succeed on concrete values
    also = next((kind for kind in (IndexError, ValueError) if isinstance(error, kind)), None)
    return execution_error(also)(message)
