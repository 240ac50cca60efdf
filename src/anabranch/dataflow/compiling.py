"""Compiles a pruned graph for the shapes of its feeds, as few times as will do.

The first shapes get a program of their own, since known sizes are the fast case. Any other gets one
in which all sizes are unknown that are likely to vary. A small integer or bool feed that turns out
to decide a rank or an axis is compiled in, once for each value. So is a large graph's scalar bool
feed, such as `is_training`, until it changes: the branches that it rules out then cost nothing.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from anabranch.api.runner import Runner
from anabranch.dataflow.evaluation import Engine, MissingOpsError, Run, in_order
from anabranch.dataflow.halves import widened
from anabranch.dataflow.nodes import (
    Shape,
    Slot,
    Subgraph,
    all_subgraphs,
    communicates,
    makes_strings,
)
from anabranch.dataflow.resources import Resources
from anabranch.dataflow.sharing import Sharing
from anabranch.dataflow.strings import Host, is_string
from anabranch.dataflow.tiers import Tiers
from anabranch.dataflow.values import read
from anabranch.ir.types import BOOL, INDEX, INT64, TensorType, is_exact, is_float
from anabranch.support.caching import LruCache
from anabranch.support.collector import rare_collections
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.cells import Cell
from anabranch.tracing.recording import unrecorded
from anabranch.tracing.staging import trace_program
from anabranch.tracing.tensor import Tensor, known_value, to_dtype, to_tensor

Array = np.ndarray[Any, Any]
Feed = Callable[[int, Any], Any]

_KEPT_PROGRAMS = 64
_SMALL_FEED = 16
_MANY_NODES = 300


@dataclass
class _Program:
    tiers: Tiers
    host: Host
    written: dict[Slot, bool]  # for each, whether a further result says if it has a value
    compiled_in: tuple[int, ...]


class Compiler:
    """Its arguments are the feeds and then the values of `passed`. `baked` slots are constants."""

    def __init__(
        self,
        subgraph: Subgraph,
        feed: Feed,
        passed: Sequence[Slot],
        baked: Mapping[Slot, Tensor],
        backend: str,
        resources: Resources,
    ) -> None:
        self._resources = resources
        self._string_results = [at for at, x in enumerate(subgraph.results) if is_string(x.dtype)]
        self._has_pool = makes_strings(subgraph) or any(is_string(x.dtype) for x in subgraph.params)
        self.passed, self.baked = list(passed), dict(baked)
        self._subgraph, self._feed, self._backend = subgraph, feed, backend
        writes = any(x.operation.writes for part in all_subgraphs(subgraph) for x in part.nodes)
        self._engine: Engine = in_order if writes else Sharing()
        self._compiled_in: tuple[int, ...] = ()
        self._flags: dict[int, bool] | None = None  # those compiled in, from the first run on
        self._by_shapes = LruCache[_Program](_KEPT_PROGRAMS)
        self._general = LruCache[_Program | Literal[False]](_KEPT_PROGRAMS)  # False: needs sizes
        self._served: set[Hashable] = set()  # the shapes of arguments that were interpreted
        self._seen: dict[tuple[int, ...], list[Shape]] = {}  # by ranks; None is a size that varied

    def run(self, arguments: list[Array]) -> tuple[list[Array], dict[Slot, Array]]:
        """The results, and the slots that have new values."""
        with self._by_shapes.lock:
            if self._flags != {}:
                self._follow_flags(arguments)
            program = self._by_shapes.get(self._key(arguments))
            is_repeat, program = program is not None, program or self._program_for(arguments)
        if is_repeat or tuple(x.shape for x in arguments) in self._served:
            program.tiers.optimise()
        if program.compiled_in:
            arguments = [x for at, x in enumerate(arguments) if at not in program.compiled_in]
        if self._has_pool or self._string_results:
            results = self._run_with_strings(program, arguments)
        else:
            results = program.tiers.run(arguments)
        changes = {}
        for slot, has_flag in reversed(program.written.items()):
            is_set, value = not has_flag or results.pop(), results.pop()
            if is_set:
                changes[slot] = value
        return results, changes

    def expect(self, shapes: Sequence[Any]) -> None:
        """Takes note of arguments that were served without compiling."""
        self._varied(shapes)
        self._served.add(tuple(shapes))

    def _follow_flags(self, arguments: list[Array]) -> None:
        if self._flags is None:
            is_large = sum(len(part.nodes) for part in all_subgraphs(self._subgraph)) >= _MANY_NODES
            feeds = enumerate(arguments[: len(self._subgraph.params)] if is_large else ())
            self._flags = {at: bool(x) for at, x in feeds if x.dtype == BOOL and not x.ndim}
            self._compiled_in = tuple(self._flags)
        for at, value in list(self._flags.items()):
            if arguments[at].ndim or arguments[at] != value:
                del self._flags[at]
                self._compiled_in = tuple(x for x in self._compiled_in if x != at)
                self._by_shapes.discard()
                self._general.discard()

    def _run_with_strings(self, program: _Program, arguments: list[Array]) -> list[Any]:
        with program.host.running() as (token, pool):
            numbers = [pool.encode(x) if is_string(x.dtype) else x for x in arguments]
            results = program.tiers.run(numbers + [token] * self._has_pool)
        for at in self._string_results:
            results[at] = pool.decode(results[at])
        return results

    def trace(self, types: Sequence[tuple[Any, Any]]) -> Runner:
        """The program for arguments of these dtypes and shapes."""
        examples = [np.empty(0, dtype) for dtype, _ in types]
        return self._trace(examples, [shape for _, shape in types], (), True).tiers.runner

    def _key(self, arguments: Sequence[Array], shapes: Hashable = None) -> Hashable:
        values = [repr(arguments[at].tolist()) for at in self._compiled_in]
        return shapes or tuple([x.shape for x in arguments]), *values

    def _varied(self, shapes: Sequence[Any]) -> list[Shape]:
        ranks = tuple(map(len, shapes))
        pairs = zip(shapes, self._seen.get(ranks, shapes), strict=True)
        self._seen[ranks] = [_common(*pair) for pair in pairs]
        return self._seen[ranks]

    def _program_for(self, arguments: list[Array]) -> _Program:
        shapes: list[Any] = [x.shape for x in arguments]
        varied, program = self._varied(shapes), None
        if varied != shapes:
            declared = [x.shape for x in self._subgraph.params]
            likely = [*_likely_to_vary(arguments, varied, declared), *varied[len(declared) :]]
            program = self._general_program(arguments, likely)
            program = program or self._general_program(arguments, varied)
        program = program or self._exact_program(arguments)
        return self._by_shapes.put(self._key(arguments), program)

    def _general_program(self, arguments: list[Array], shapes: list[Shape]) -> _Program | None:
        key = self._key(arguments, tuple(shapes))
        if (program := self._general.get(key)) is None:
            try:
                program = self._trace(arguments, shapes, self._compiled_in)
            except MissingOpsError:
                raise
            except UnsupportedError:
                program = False
            self._general.put(key, program)
        return program or None

    def _exact_program(self, arguments: list[Array]) -> _Program:
        shapes = [x.shape for x in arguments]
        try:
            return self._trace(arguments, shapes, self._compiled_in)
        except MissingOpsError:
            raise
        except UnsupportedError:
            small = [
                at
                for at, x in enumerate(arguments)
                if is_exact(x.dtype) and x.size <= _SMALL_FEED and at not in self._compiled_in
            ]
            if not small:
                raise
        needed = {*self._compiled_in, *small}
        program = self._trace(arguments, shapes, tuple(needed))
        for at in small if len(small) > 1 else ():
            try:
                program = self._trace(arguments, shapes, tuple(needed - {at}))
            except UnsupportedError:
                continue
            needed.remove(at)
        self._compiled_in = tuple(sorted(needed))
        self._by_shapes.discard()
        self._general.discard()
        return program

    def _trace(
        self,
        arguments: Sequence[Array],
        shapes: Sequence[Any],
        compiled_in: tuple[int, ...],
        is_embedded: bool = False,
    ) -> _Program:
        host = Host(self._resources, is_embedded=is_embedded)
        written: dict[Slot, bool] = {}
        constants = {at: arguments[at] for at in sorted(compiled_in)}

        def graph(tensors: list[Any]) -> list[Tensor]:
            values: list[Any] = list(tensors)
            host.token = values.pop() if self._has_pool else None
            for at, array in constants.items():
                values.insert(at, to_tensor(array))
            count = len(self._subgraph.params)
            state = self.baked | dict(zip(self.passed, values[count:], strict=True))
            cells = {
                slot: Cell(value, f"the variable {slot.name!r}") for slot, value in state.items()
            }
            run = Run(
                in_order if is_embedded else self._engine, cells, communicates(self._subgraph), host
            )
            fed = [self._feed(at, value) for at, value in enumerate(values[:count])]
            results = fetched(self._subgraph, run.start(self._subgraph, fed))
            for store in run.stores.values():
                if store.is_written:
                    results.append(store.cell.read())
                    is_set = store.is_initialized()
                    written[store.slot] = not known_value(is_set)
                    if written[store.slot]:
                        results.append(is_set)
            return results

        types = [
            TensorType(INT64 if is_string(x.dtype) else to_dtype(widened(x.dtype)), tuple(shape))
            for at, (x, shape) in enumerate(zip(arguments, shapes, strict=True))
            if at not in constants
        ]
        with unrecorded(), rare_collections():
            program = trace_program(graph, types + [INDEX] * self._has_pool)
        runner = Runner(program, self._backend, is_served=True)
        return _Program(Tiers(runner, host), host, written, compiled_in)


def _common(first: Any, second: Any) -> Shape:
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def _likely_to_vary(feeds: list[Array], seen: list[Any], declared: list[Shape]) -> list[Shape]:
    """A feed that declares no rank may share its batch with one whose batch is left open."""
    shapes: list[Any] = [*map(_left_open, feeds, seen, declared)]
    batches = {len(x) for x, shape in zip(feeds, shapes, strict=False) if shape[:1] == (None,)}
    return [
        (None, *shape[1:]) if given is None and shape and shape[0] in batches else shape
        for shape, given in zip(shapes, declared, strict=True)
    ]


def _left_open(feed: Array, seen: Any, declared: Shape) -> Shape:
    """What the graph leaves open. If that is even the rank, all of a feed that has varied."""
    if declared is not None and len(declared) == feed.ndim:
        return _common(seen, declared)
    if None not in seen:
        return seen
    features = int(feed.ndim > 1 and is_float(feed.dtype))  # the last axis, which weights fix
    return (None,) * (feed.ndim - features) + seen[feed.ndim - features :]


def fetched(subgraph: Subgraph, values: Sequence[Any]) -> list[Any]:
    """The results of a run as tensors."""
    results = [read(value) for value in values]
    for tensor, value in zip(subgraph.results, results, strict=True):
        if not isinstance(value, Tensor):
            raise UnsupportedError(
                f"{tensor.node.origin!r} gives a {tensor.dtype} that is no array of known rank, so"
                " it cannot be fetched"
            )
    return results
