"""`Session`: runs a graph, and holds the values of its variables."""

from __future__ import annotations

import copy
import inspect
import keyword
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from anabranch.dataflow.compiling import Array
from anabranch.dataflow.conversion import with_values
from anabranch.dataflow.feeding import declared, feed_array, feed_tensor, feedable
from anabranch.dataflow.graph import Graph, table_of
from anabranch.dataflow.halves import widened
from anabranch.dataflow.nodes import Kind, Names, Node, Output, Shape
from anabranch.dataflow.recording.handles import GraphTensor, Op, node_of, output_of, recorder_of
from anabranch.dataflow.running import PrunedGraph, run_initializer
from anabranch.dataflow.state import State
from anabranch.ir.types import is_float
from anabranch.support.caching import LruCache
from anabranch.support.collector import rare_collections
from anabranch.support.deadline import deadline
from anabranch.support.errors import execution_error

if TYPE_CHECKING:
    from anabranch.api.function import Function

ENGINES = ("auto", "native", "reference")
_KEPT_CALLS = 256


class Session:
    """`engine="native"` compiles or raises, and `"reference"` interprets the graph.

    `"auto"` interprets the first runs of a large graph, where that answers sooner. Then it
    compiles, or else warns with the node and the cause and goes on interpreting.
    """

    _backend = "native"  # the engine of `ab.function` that runs what is compiled

    def __init__(self, graph: Graph, engine: str = "auto") -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"a Session needs a Graph, found {type(graph).__name__}")
        if engine not in ENGINES:
            raise ValueError(f"engine must be 'auto', 'native' or 'reference', found {engine!r}")
        self._graph, self._table, self._engine = graph, table_of(graph), engine
        self._state = State()
        self._calls = LruCache[_Call](_KEPT_CALLS)
        self._version = self._table.version

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """A SavedModel's signatures by name. Each takes keyword inputs and returns a dict."""
        model = self._table.model
        found = model.signatures.items() if model else ()
        return MappingProxyType(_Signatures({name: Signature(self, name, x) for name, x in found}))

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *error: object) -> None:
        self._calls.discard()

    def run(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, timeout: float | None = None
    ) -> Any:
        """The arrays for `fetches`: tensors, ops or their names, nested. An op gives None.

        Any tensor outside a loop can be fed. A run that fails, or takes more than `timeout`
        seconds, leaves every variable as it was.
        """
        if feed_dict is None:
            feed_dict = {}
        elif type(feed_dict) is not dict and not isinstance(feed_dict, Mapping):
            raise TypeError(f"feed_dict must be a dict, found {type(feed_dict).__name__}")
        if self._version != self._table.version:
            self._calls.discard()
            self._version = self._table.version
        leaves: list[Any] = []
        _collect(fetches, leaves)
        key = len(leaves), *[x if type(x) is str else _key(x) for x in (*leaves, *feed_dict)]
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, found {timeout}")
        try:
            call = self._calls.get(key) or self._prepare(key, leaves, list(feed_dict))
            given = zip(feed_dict.values(), call.feeds, strict=True)
            feeds = [feed_array(x, *how) for x, how in given]
            if timeout is None and not self._state.init_ops:
                results = call.pruned.run(feeds)
            else:
                with deadline(timeout):
                    self._initialize()
                    results = call.pruned.run(feeds)
            return _rebuild(fetches, _dealt(results, call.places))
        except MemoryError as error:
            raise out_of_memory(error) from None

    def function(self, inputs: Any, outputs: Any) -> Function:
        """An `ab.function` from the tensors `inputs`, one argument each, to the nested `outputs`.

        It can be differentiated, batched and exported. It shares this session's variables.
        """
        from anabranch.api.function import function  # `run` does without the Python front end

        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        fed = feedable([self._tensor(item) for item in given])
        leaves: list[Any] = []
        _collect(outputs, leaves)
        fetches = [self._tensor(leaf) for leaf in leaves]
        self._initialize()
        evaluate = PrunedGraph(fed, fetches, [], self._state, "native").as_function()
        names = Names()
        parameters = [names.unique(_identifier(tensor)) for tensor in fed]
        signature = inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
                for name in parameters
            ]
        )

        def graph(*args: Any, **kwargs: Any) -> Any:
            values = signature.bind(*args, **kwargs).args
            return _rebuild(outputs, iter(evaluate([*map(feed_tensor, values, fed)])))

        graph.__signature__ = signature  # type: ignore[attr-defined]
        return function(graph, engine="reference" if self._engine == "reference" else self._backend)

    def weights(self) -> dict[str, Array]:
        """The floating-point constants and the initialised variables, by tensor name."""
        self._initialize()
        found = {}
        for node in self._table.nodes():
            value = None
            if node.kind is Kind.VARIABLE and node.operation.slot is not None:
                value = self._state.value(node.operation.slot)
                value = (
                    None if value is None else value.astype(node.operation.slot.dtype, copy=False)
                )
            elif node.kind is Kind.CONSTANT and is_float(widened(node.outputs[0].dtype)):
                value = node.operation.attrs["value"]
            if value is not None:
                found[node.outputs[0].name] = value.copy()
        return found

    def with_weights(self, mapping: Mapping[Any, Any]) -> Session:
        """A session on a copy of the graph, in which these constants or variables are replaced."""
        self._initialize()
        values = {
            slot: cell.content.constant.astype(slot.dtype, copy=False)
            for slot, cell in self._state.cells.items()
        }
        constants: dict[str, Array] = {}
        for key, given in mapping.items():
            tensor = self._tensor(key)
            node, slot = tensor.node, tensor.node.operation.slot
            if node.kind is Kind.VARIABLE and slot is not None:
                values[slot] = feed_array(given, tensor.name, slot.dtype, slot.shape).copy()
            elif node.kind is Kind.CONSTANT:
                constants[node.name] = feed_array(given, tensor.name, tensor.dtype, tensor.shape)
            else:
                raise ValueError(f"{tensor.name!r} is a {node.type}, not a constant or a variable")
        session = Session(with_values(self._graph, constants, values), self._engine)
        session._state.resources.update(copy.deepcopy(self._state.resources))
        return session

    def __repr__(self) -> str:
        return f"<Session on {self._graph!r}, engine {self._engine!r}>"

    def _initialize(self) -> None:
        """An init op that fails or is stopped has changed nothing, and is run again next time."""
        if self._state.init_ops:
            with self._state.locked():
                while self._state.init_ops:
                    run_initializer(self._state.init_ops[0], self._state)
                    del self._state.init_ops[0]

    @rare_collections()
    def _prepare(self, key: Hashable, leaves: list[Any], feed_keys: list[Any]) -> _Call:
        fed = feedable([self._tensor(item) for item in feed_keys])
        fetches, targets, places = self._resolve(leaves, fed)
        pruned = PrunedGraph(fed, fetches, targets, self._state, self._engine, self._backend)
        return self._calls.put(key, _Call(pruned, [(x.name, *declared(x)) for x in fed], places))

    def _resolve(
        self, leaves: Sequence[Any], fed: Sequence[Output]
    ) -> tuple[list[Output], list[Node], list[int | None]]:
        fetches: dict[Output, int] = {}
        targets: list[Node] = []
        places: list[int | None] = []
        for leaf in leaves:
            if isinstance(leaf, Op):
                targets.append(node_of(self._own(leaf)))
            elif isinstance(leaf, str) and ":" not in leaf:
                targets.append(self._table.node(leaf))
            else:
                tensor = self._tensor(leaf)
                if tensor.node.kind is Kind.ENTER and tensor not in fed:  # as TensorFlow does
                    tensor = tensor.node.inputs[0]
                places.append(fetches.setdefault(tensor, len(fetches)))
                continue
            places.append(None)
        return list(fetches), targets, places

    def _tensor(self, item: Any) -> Output:
        if isinstance(item, str):
            return self._table.tensor(item)
        if not isinstance(item, GraphTensor):
            raise TypeError(f"expected a tensor of the graph or its name, found {item!r}")
        return output_of(self._own(item))

    def _own(self, item: Any) -> Any:
        if item.graph is not self._graph:
            raise ValueError(f"{item.name!r} is of another graph. Its name may serve in this one.")
        if recorder_of(item).parent is not None:
            raise ValueError(f"{item.name!r} is inside a branch or a loop. Return it from there.")
        return item


class _Call(NamedTuple):
    pruned: PrunedGraph
    feeds: list[tuple[str, Any, Shape]]  # the name, dtype and shape of each
    places: list[int | None]  # for each fetch, its position among the pruned graph's results


class Signature:
    """A signature of a SavedModel. `inputs` and `outputs` map its names to tensor names.

    A sparse or ragged tensor is the tuple of its parts, as a name and as a value.
    """

    def __init__(self, session: Session, name: str, record: Any) -> None:
        self._session, self._name, self._record = session, name, record
        self.inputs = {key: info.name for key, info in record.inputs.items()}
        self.outputs = {key: info.name for key, info in record.outputs.items()}

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        inputs = {**self._record.defaults, **inputs}
        if inputs.keys() != self.inputs.keys():
            raise TypeError(
                f"the signature {self._name!r} takes {sorted(self.inputs)}, found {sorted(inputs)}"
            )
        feeds = {}
        for key, parts in self.inputs.items():
            if isinstance(parts, str):
                feeds[parts] = inputs[key]
            elif isinstance(inputs[key], tuple) and len(inputs[key]) == len(parts):
                feeds.update(zip(parts, inputs[key], strict=True))
            else:
                raise TypeError(f"{key!r} is sparse or ragged: pass a tuple of values for {parts}")
        names: list[str] = []
        _collect(self.outputs, names)
        fetches = _rebuild(self.outputs, (x if ":" in x else f"{x}:0" for x in names))
        return self._session.run(fetches, feeds)

    def __repr__(self) -> str:
        return f"<signature {self._name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"


class _Signatures(dict[str, Signature]):
    def __missing__(self, name: str) -> Signature:
        known = ", ".join(self) or "none"
        raise KeyError(f"the model has no signature {name!r}. Its signatures: {known}")


def state_of(session: Session) -> State:
    return session._state


def out_of_memory(error: MemoryError) -> Exception:
    """A file chooses its own sizes, so running out of memory is an `ab.Error` too."""
    return execution_error(MemoryError)(str(error) or "out of memory")


def _key(item: Any) -> Hashable:
    if isinstance(item, GraphTensor):
        return output_of(item)
    if isinstance(item, Op | str):
        return item
    raise TypeError(f"expected a tensor or an op of the graph, or a name, found {item!r}")


def _collect(fetches: Any, leaves: list[Any]) -> None:
    if isinstance(fetches, list | tuple | dict):
        for item in fetches.values() if isinstance(fetches, dict) else fetches:
            _collect(item, leaves)
    else:
        leaves.append(fetches)


def _dealt(results: list[Array], places: Sequence[int | None]) -> Iterator[Array | None]:
    """A tensor that is fetched twice gives two arrays."""
    given = set()
    for at in places:
        yield None if at is None else results[at].copy() if at in given else results[at]
        given.add(at)


def _rebuild(fetches: Any, values: Iterator[Any]) -> Any:
    if isinstance(fetches, dict):
        return {key: _rebuild(item, values) for key, item in fetches.items()}
    if not isinstance(fetches, list | tuple):
        return next(values)
    make: Callable[[list[Any]], Any] = getattr(fetches, "_make", type(fetches))
    return make([_rebuild(item, values) for item in fetches])


def _identifier(tensor: Output) -> str:
    name = re.sub(r"\W", "_", tensor.name.removesuffix(":0"), flags=re.ASCII)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"input_{name}"
