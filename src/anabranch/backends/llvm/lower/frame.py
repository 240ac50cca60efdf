"""The state of one region while its code is generated: what each value is, and who owns memory.

A frame holds one reference to each heap block that it `owns`, and releases it once no live value
reads it. Memory may be overwritten when the frame owns it and only a dying value reads it; where
that cannot be known now, the block's count decides when the program runs.

Stores wait in a pending nest, so that neighbours of one shape share a pass over memory.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.analysis.cost import guessed_count
from anabranch.backends.llvm.emit.emitter import PTR, Index, Val
from anabranch.backends.llvm.lower import views
from anabranch.backends.llvm.lower.code import SMALL_BYTES, Code
from anabranch.backends.llvm.lower.expressions import (
    Array,
    Concat,
    Expression,
    Handle,
    ListRef,
    Shape,
    Splat,
    Storage,
    cuts,
    dense_strides,
    shape_key,
    static_count,
    storages,
)
from anabranch.backends.llvm.lower.kernels import run_nest
from anabranch.backends.llvm.lower.points import element
from anabranch.backends.llvm.lower.schedules import Job, Nest
from anabranch.backends.llvm.runtime import heap, reporting
from anabranch.ir.graph import Value

_NEST_COST = 300  # beyond this, one more job would only spill registers
_NEST_ARRAYS = 14


class Frame:
    def __init__(self, code: Code) -> None:
        self.code, self.f, self.analysis = code, code.f, code.unit.analysis
        self.handles: dict[Hashable, Handle] = {}
        self.readers: dict[Storage, dict[Hashable, None]] = {}
        self.owns: dict[Storage, None] = {}
        self.dying: set[Hashable] = set()  # what the current node reads for the last time
        self.outputs: Sequence[Value] = ()  # of the current node
        self.destinations: dict[Value, Array] = {}  # the caller's memory, until it is allocated
        self._unread: dict[Storage, None] = {}
        self._pending: Nest | None = None

    # Values

    def bind(self, key: Hashable, handle: Handle) -> None:
        self.unbind(key)
        self.handles[key] = handle
        for storage in storages(handle):
            self.readers.setdefault(storage, {})[key] = None

    def unbind(self, key: Hashable) -> None:
        if key in self.handles:
            for storage in storages(self.handles.pop(key)):
                del self.readers[storage][key]
                self._unread[storage] = None

    def unbind_dying(self, keys: Iterable[Hashable]) -> None:
        """In the order given. That of a set would make the code differ from run to run."""
        for key in keys:
            if key in self.dying:
                self.unbind(key)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Value) and key.constant is not None:
            return self.code.constant(key.constant)
        return self.handles[key]

    def index(self, value: Value) -> Index:
        return self[value] if value.constant is None else int(value.constant)

    def shape(self, value: Value) -> Shape:
        if value.constant is not None:
            return value.constant.shape
        return getattr(self[value], "shape", ())

    def expression(self, value: Value, shape: Shape = ()) -> Expression:
        """A tensor as an expression. A scalar takes `shape`."""
        handle = self[value]
        return Splat(value.tensor_type.dtype, shape, handle) if isinstance(handle, Val) else handle

    def array(self, value: Value, *, dense: bool = False) -> Array:
        """A tensor in memory, ready to be read."""
        source = self.expression(value)
        if not isinstance(source, Array) or (dense and not source.is_dense):
            source = self.copy(source)
            if value in self.handles and source.shape:
                self.bind(value, source)
        self.flush()
        return source

    def scalar(self, source: Expression) -> Val:
        if self._pending is not None and source.arrays():
            self.flush()
        return element(self.f, source, [0] * len(source.shape))

    # Ownership

    def own(self, storage: Storage) -> Storage:
        self.owns[storage] = self._unread[storage] = None
        return storage

    def only_read_by(self, storage: Storage, keys: Iterable[Hashable]) -> bool:
        return storage in self.owns and self.readers.get(storage, {}).keys() <= set(keys)

    def reference(self, storage: Storage, last_readers: Iterable[Hashable] = ()) -> Val:
        """A counted reference for the caller: the frame's own if it has no more use for it."""
        self.flush()
        if storage.owner is None:
            heap.retain(self.code.context)
            return self.code.context
        if self.only_read_by(storage, last_readers):
            del self.owns[storage]
        else:
            heap.retain(storage.owner)
            storage.unshared = False
        return storage.owner

    def sweep(self, *, within_rule: bool = False) -> None:
        """Releases what nothing reads any more. A rule may still hold what it has not bound yet."""
        busy = self._pending_storages()
        if within_rule:
            busy.update(storage for storage in self._unread if storage not in self.readers)
        for storage in self._unread:
            if storage in self.owns and not self.readers.get(storage) and storage not in busy:
                del self.owns[storage]
                if storage.owner is not None:
                    heap.release(self.code.context, storage.owner)
        self._unread = {storage: None for storage in self._unread if storage in busy}

    def close(self) -> None:
        self.flush()
        for key in list(self.handles):
            self.unbind(key)
        self.sweep()

    def allocate(self, dtype: np.dtype[Any], shape: Shape, *, on_heap: bool = False) -> Array:
        array = None if on_heap else self.code.stack_array(dtype, shape)
        array = array or self._destination(dtype, shape)
        if array is None:
            block = self.code.new_block(dtype, shape)
            storage = Storage(block, unshared=True)
            array = Array(dtype, shape, heap.contents(block), dense_strides(shape), storage)
        self.own(array.storage)
        return array

    def _destination(self, dtype: np.dtype[Any], shape: Shape) -> Array | None:
        """Where an output of this size must end up. A wrong guess only costs a copy."""
        for value in self.outputs if self.destinations else ():
            room = self.destinations.get(value)
            if room and (room.dtype, static_count(room.shape)) == (dtype, static_count(shape)):
                del self.destinations[value]
                return replace(room, shape=shape, strides=dense_strides(shape))
        return None

    def copy(
        self, source: Expression, last_readers: Iterable[Hashable] = (), *, on_heap: bool = False
    ) -> Array:
        """Computes `source` into dense memory, over an operand that only `last_readers` read."""
        target = self._recycled(source, set(last_readers))
        target = target or self.allocate(source.dtype, source.shape, on_heap=on_heap)
        self.store(target, source)
        return target

    def planar_copy(self, source: Expression) -> Array:
        """Computes `source` with its last axis outermost, so that vectors take a longer one."""
        rank = len(source.shape)
        planes = self.allocate(source.dtype, (source.shape[-1], *source.shape[:-1]))
        target = views.transposed(planes, [*range(1, rank), 0])
        self.store(target, source)
        return target

    def _recycled(self, source: Expression, last_readers: set[Hashable]) -> Array | None:
        elements = static_count(source.shape)
        if isinstance(source, Concat) or (elements or SMALL_BYTES) * 8 <= SMALL_BYTES:
            return None
        for old in source.arrays():
            owner = old.storage.owner
            if (
                owner is None
                or old.dtype != source.dtype
                or not self.only_read_by(old.storage, last_readers)
                or not old.is_dense
                or not reads_in_step(source, old)
            ):
                continue
            if not all(reads_in_step(job.source, old) for job in self._jobs()):
                self.flush()
            target = replace(old, shape=source.shape, cut_by=None)
            if old.storage.unshared and not old.storage.donors:
                return target
            f = self.f
            block, data = f.variable(PTR, owner), f.variable(PTR, old.base)
            with f.if_(self.code.may_overwrite(owner), likely=True):
                heap.retain(owner)  # the old reference goes once the nest has run
            with f.else_():
                block.set(self.code.new_block(source.dtype, source.shape))
                data.set(heap.contents(block.get()))
            storage = self.own(Storage(block.get(), unshared=True))
            return replace(target, base=data.get(), storage=storage)
        return None

    def evict_readers(self, value: Value, staying: Iterable[Hashable] = ()) -> None:
        """Copies out the small views of a dying value's memory, so that it can be overwritten."""
        handle = self[value]
        if value not in self.dying or not isinstance(handle, Array | ListRef):
            return
        if handle.storage not in self.owns:
            return
        others = [key for key in self.readers[handle.storage] if key not in (value, *staying)]
        sources = [self.handles[key] for key in others]
        parts = [source for source in sources if isinstance(source, Expression)]
        if len(parts) < len(sources):
            return
        evicted = sum(guessed_count(part.shape) for part in parts)
        if isinstance(handle, ListRef) or evicted <= guessed_count(handle.shape):
            for key, part in zip(others, parts, strict=True):
                self.bind(key, self.copy(part))
            self.flush()

    def writable(
        self, value: Value, operands: Sequence[Value], in_step: Sequence[Value] = ()
    ) -> Array:
        """Memory that holds `value`, and that neither `operands` nor later nodes will read.

        Those that are `in_step` read each element only to compute what replaces it.
        """
        source = self.expression(value)
        if value in operands:
            return self.unshared(source, [])
        staying = self.dying.intersection(in_step)
        self.evict_readers(value, staying)
        last_readers = {value, *staying} if value in self.dying else []
        return self.unshared(source, last_readers, self.code.donors(self.outputs))

    def unshared(
        self,
        source: Expression,
        last_readers: Collection[Hashable],
        donors: frozenset[int] = frozenset(),
        *,
        on_heap: bool = False,
    ) -> Array:
        """`source` in dense memory that only `last_readers` can see: its own, if that is so."""
        f = self.f
        if not (
            last_readers
            and isinstance(source, Array)
            and source.is_dense
            and self.only_read_by(source.storage, last_readers)
        ):
            target = self.copy(source, last_readers, on_heap=on_heap)
            self.flush()
            return target
        self.flush()
        self.sweep(within_rule=True)
        owner = source.storage.owner
        if owner is None or (source.storage.unshared and source.storage.donors <= donors):
            return source
        block, data = f.variable(PTR, owner), f.variable(PTR, source.base)
        with f.if_(~self.code.may_overwrite(owner, donors), likely=False):
            block.set(self.code.new_block(source.dtype, source.shape))
            data.set(heap.contents(block.get()))
            size = self.code.checked_count(source.shape) * source.dtype.itemsize
            self.code.call(reporting.copy_bytes.symbol(f.module), data.get(), source.base, size)
            heap.release(self.code.context, owner)
        del self.owns[source.storage]
        storage = self.own(Storage(block.get(), unshared=True, donors=donors))
        return replace(source, base=data.get(), storage=storage)

    # The pending nest

    def store(self, target: Array, source: Expression, kind: str | None = None) -> None:
        """Queues a store. `source` reads the target's memory, if at all, only where it writes."""
        if isinstance(source, Concat) and not self._is_narrow(source):
            for start, _, part in source.spans():
                starts = [start if axis == source.axis else 0 for axis in range(len(source.shape))]
                self.store(views.box(target, starts, part.shape), part, kind)
        else:
            self.queue(Job(target, source, kind), source.shape)

    @staticmethod
    def _is_narrow(source: Concat) -> bool:
        """Whether storing part after part would cross the same cache lines again and again."""
        rows, row = source.shape[: source.axis], source.shape[source.axis :]
        return guessed_count(rows) > 8 and guessed_count(row) <= 32 and len(cuts(source)) < 8

    def queue(self, job: Job, shape: Shape, reduced: tuple[int, ...] = ()) -> None:
        if self._pending is not None and not self._may_join(self._pending, job, shape, reduced):
            self.flush()
        self._pending = self._pending or Nest(shape, [])
        self._pending.jobs.append(replace(job, origin=self.code.origin))
        self._pending.reduced = reduced
        if not job.reduces and not job.target.is_dense:
            self.flush()

    @staticmethod
    def _may_join(nest: Nest, job: Job, shape: Shape, reduced: tuple[int, ...]) -> bool:
        unfinished = {other.target.storage for other in nest.jobs if other.reduces}
        if unfinished and (reduced != nest.reduced or unfinished & set(storages(job.source))):
            return False
        joined, own_cuts = Nest(shape, [*nest.jobs, job]), cuts(job.source).keys()
        arrays = {array.key for each in joined.jobs for array in each.source.arrays()}
        return (
            shape_key(nest.shape) == shape_key(shape)
            and (job.reduces or job.target.is_dense)
            and all(reads_in_step(job.source, other.target) for other in nest.jobs)
            and all(reads_in_step(other.source, job.target) for other in nest.jobs)
            and joined.cost() <= _NEST_COST
            and len(arrays) + len(joined.jobs) <= _NEST_ARRAYS
            and (not own_cuts or all(cuts(o.source).keys() <= own_cuts for o in nest.jobs))
        )

    def flush(self) -> None:
        nest, self._pending = self._pending, None
        if nest is not None:
            run_nest(self.code, nest)

    def _jobs(self) -> list[Job]:
        return self._pending.jobs if self._pending else []

    def _pending_storages(self) -> set[Storage]:
        return {s for job in self._jobs() for s in (job.target.storage, *storages(job.source))}


def reads_in_step(
    source: Expression, written: Array, is_apart: Callable[[Array], bool] = lambda _: False
) -> bool:
    """Whether `source` reads the memory of `written` only at the index being written, or apart."""
    for part in source.walk():
        if isinstance(part, Concat) and written.storage in storages(part):
            return False
        if isinstance(part, Array) and part.storage is written.storage:  # noqa: SIM102
            if (part.key != written.key or part.dtype != written.dtype) and not is_apart(part):
                return False
    return True
