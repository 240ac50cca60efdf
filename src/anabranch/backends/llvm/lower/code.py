"""A function being generated, with what all rules need: failing, allocating and outlining."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anabranch.backends.llvm.emit.function import BasicBlock, Function
from anabranch.backends.llvm.emit.instructions import Symbol
from anabranch.backends.llvm.emit.module import Module
from anabranch.backends.llvm.emit.types import BOOL, I64, PTR, U64, Type
from anabranch.backends.llvm.emit.values import Index, Val, as_multiple
from anabranch.backends.llvm.lower.analysis import Analysis
from anabranch.backends.llvm.lower.expressions import (
    Array,
    Expression,
    Shape,
    Splat,
    Storage,
    Transplant,
    count,
    dense_strides,
    is_one,
    root_of,
    static_count,
)
from anabranch.backends.llvm.lower.views import shifted_pointer
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.runtime import heap, reporting
from anabranch.backends.llvm.runtime.layout import Context
from anabranch.backends.llvm.runtime.reports import Reporter
from anabranch.ir.graph import Value
from anabranch.ir.primitive import NEGATIVE_SIZE, SIZE_MISMATCH, Fault

SMALL_BYTES = 512  # a tensor of known size up to this lives on the stack
_STACK_BYTES = 16_384  # and no function keeps more of them than this
_EMBEDDED_BYTES = 256
_LITTLE_WORK = 4096  # even a huge program of such steps is over before Ctrl-C could be missed


@dataclass
class Unit:
    """What the functions of one program share."""

    analysis: Analysis
    module: Module
    options: Options
    versions: dict[Value, frozenset[int]]  # of the arguments that are written in place
    fusable: set[Value]  # products that the sum which reads them computes
    reporter: Reporter = field(default_factory=Reporter)
    constants: list[np.ndarray[Any, Any]] = field(default_factory=list)
    constant_numbers: dict[int, int] = field(default_factory=dict)
    workers_may_report: bool = False  # which takes the GIL, so the caller must not keep it
    nests: dict[Any, Symbol] = field(default_factory=dict)  # their functions, by signature
    subroutines: dict[Any, Symbol] = field(default_factory=dict)
    packed_vectors: dict[Any, int] = field(default_factory=dict)  # by product
    packed_constants: dict[Any, np.ndarray[Any, Any]] = field(default_factory=dict)


class Outline:
    """A new function, whose parameters are the registers that it turns out to need."""

    def __init__(self, f: Function, *, owners: bool = False) -> None:
        self.f = f
        self.arguments: list[Val] = []
        self._params: dict[tuple[Type, str], tuple[Val, int]] = {}
        self.copy = Transplant(self.bring, owners=owners)

    def bring(self, value: Val) -> Val:
        if not value.text.startswith("%"):
            return self.f.literal(value.type, value.text, value.known)
        # The shifted views of a stencil share a parameter, and so a register.
        root, distance = root_of(value)
        if (root.type, root.text) not in self._params:
            self._params[root.type, root.text] = self.f.add_param(value.type), distance
            self.arguments.append(value)
        param, first = self._params[root.type, root.text]
        return shifted_pointer(param, distance - first)


class Code:
    """A function that takes the context first, and returns whether it failed."""

    def __init__(self, unit: Unit, f: Function, *, may_use_threads: bool = True) -> None:
        self.unit, self.f, self.context = unit, f, f.params[0]
        self.may_use_threads = may_use_threads and f.module.target.threads > 1
        self.origin = ""
        self.floored: dict[Val, Val] = {}  # for each max(i, 0), its i
        self.factors: dict[Value, list[Val]] = {}  # of the fusable products of scalars
        self._budget = f.variable(I64, Context.BUDGET.get(self.context))
        self._failed: BasicBlock | None = None
        self._stack_bytes = 0
        self._partial_results: Val | None = None

    def finish(self) -> Symbol:
        self.save_budget()
        self.f.ret(False)
        if self._failed is not None:
            self.f.enter(self._failed)
            self.f.ret(True)
        return self.f.finish()

    # Failing

    def stop(self) -> None:
        """Leaves the program. Whatever failed has been reported."""
        self.f.branch(self._exit())

    def stop_if(self, failed: Val) -> None:
        self.f.branch_if(failed, self._exit(), likely=False)

    def _exit(self) -> BasicBlock:
        self._failed = self._failed or self.f.block()
        return self._failed

    def require(self, holds: Val | bool, fault: Fault | None, *numbers: Index) -> None:
        """Fails with `fault`, or for lack of memory if there is none, unless `holds`."""
        holds = self.f.value(BOOL, holds)
        if holds.known or self.f.facts.get(("holds", holds.text)):
            return
        site = reporting.OUT_OF_MEMORY_SITE
        if fault is not None:
            site = self.unit.reporter.integer_fault(fault, self.origin, len(numbers))
        with self.f.if_(~holds, likely=False):
            reporting.fail(self.context, site, *numbers, *[0] * (3 - len(numbers)))
            self.stop()
        self.f.facts.note(("holds", holds.text))

    def below(self, index: Index, end: Index) -> Val | bool:
        """Whether 0 <= index < end, for an end that is not negative."""
        if isinstance(index, int) and isinstance(end, int):
            return 0 <= index < end
        index, end = (self.f.cast(self.f.value(I64, number), U64) for number in (index, end))
        return index < end

    def require_equal(self, first: Index, second: Index, fault: Fault = SIZE_MISMATCH) -> None:
        if first is not second:
            self.require(first == second, fault, first, second)

    def checked_count(self, shape: Shape) -> Index:
        """The number of elements, once no size is negative and their product cannot overflow."""
        most, product = heap.LARGEST_BYTES // 8, 1
        sizes = [size for size in shape if isinstance(size, Val)]
        for size in shape:
            if isinstance(size, int):
                self.require(size >= 0, NEGATIVE_SIZE, size)
                product *= max(size, 1)
        self.require(product <= most, None)
        if sizes and product <= most:
            self._limit_sizes(sizes, most // product)
        return count(shape) if product <= most else 0

    def _limit_sizes(self, sizes: list[Val], limit: int) -> None:
        """Most nodes on tensors of unknown size come here, so this is one branch at most."""
        f, (root, times) = self.f, as_multiple(sizes[0])
        key = "at most", *(size.text for size in sizes)
        for known_key, scale in (key, 1), (("at most", root.text, *key[2:]), times):
            if 0 < (f.facts.get(known_key) or 0) * scale <= limit:
                return
        site = self.unit.reporter.integer_fault(NEGATIVE_SIZE, self.origin, 1)
        params = [PTR, *[I64] * (len(sizes) + 2)]
        check = self.unit.module.helper(("sizes", len(sizes)), BOOL, params, _refuse_sizes)
        if len(sizes) > 1:
            self.stop_if(f.call(check, self.context, site, limit, *sizes))
        else:
            with f.if_(f.cast(sizes[0], U64) > limit, likely=False):
                f.call(check, self.context, site, limit, *sizes)
                self.stop()
        f.facts.note(key, limit)

    # Letting Ctrl-C in

    def spend(self, work: Index) -> None:
        """Polls, unless `work` is so little that the next poll will do."""
        if isinstance(work, int) and work <= _LITTLE_WORK:
            self._budget.set(self._budget.get() - work)
        else:
            self.poll(work)

    def poll(self, work: Index) -> None:
        self._budget.set(self._budget.get() - self.f.minimum(work, reporting.BUDGET + 1))
        with self.f.if_(self._budget.get() < 0, likely=False):
            self.stop_if(reporting.poll(self.context))
            self._budget.set(reporting.BUDGET)

    def save_budget(self) -> None:
        Context.BUDGET.set(self.context, self._budget.get())

    @contextmanager
    def lending_budget(self) -> Iterator[None]:
        """Around calls of functions that spend from the context."""
        self.save_budget()
        yield
        self._budget.set(Context.BUDGET.get(self.context))

    def call(self, symbol: Symbol, *arguments: Index) -> None:
        """Calls a function that takes the context first, and returns whether it failed."""
        with self.lending_budget():
            self.stop_if(self.f.call(symbol, self.context, *arguments))

    # Memory

    def stack_array(self, dtype: np.dtype[Any], shape: Shape) -> Array | None:
        """Room on the stack, if the tensor is small and there is some left."""
        elements = static_count(shape)
        if elements is None or not 0 <= elements * dtype.itemsize <= SMALL_BYTES:
            return None
        if shape and self._stack_bytes > _STACK_BYTES:
            return None
        # Given a store of a whole vector, LLVM keeps that in registers however it is sliced. But
        # between blocks it takes apart one that is neither one register nor a power of two.
        type_ = Type.of(dtype).stored
        row = static_count([size for size in shape if not is_one(size)][-1:]) or 1
        if row > self.unit.module.target.lanes(type_) and row & (row - 1):
            row = elements = 1 << (elements - 1).bit_length()
        self._stack_bytes += elements * dtype.itemsize
        pointer = self.f.alloca(type_, max(elements, 1))
        for first in range(0, elements, row) if row > 1 else ():
            self.f.store(pointer, self.f.literal(type_.vector(row), "undef"), first)
        return Array(dtype, shape, pointer, dense_strides(shape), Storage(on_stack=True))

    def partial_results(self, words: int) -> Val:
        """Room on the stack that the function's threaded reductions use, one after another."""
        if self._partial_results is None:
            self._partial_results = self.f.alloca(I64, words)
        return self._partial_results

    def donors(self, values: Sequence[Value]) -> frozenset[int]:
        """The parameters whose buffers may be overwritten with `values`."""
        return frozenset().union(*(self.unit.versions.get(value, ()) for value in values))

    def may_overwrite(self, block: Val, donors: frozenset[int] = frozenset()) -> Val:
        """Whether a block has one reference, and is ours or the buffer of one of `donors`."""
        if not self.unit.options.in_place:
            return heap.is_unshared(block)
        allowed = ~heap.is_donated(block)
        for parameter in sorted(donors):
            allowed |= heap.is_donated(block, parameter)
        return heap.is_unshared(block) & allowed

    def new_block(self, dtype: np.dtype[Any], shape: Shape) -> Val:
        size = self.checked_count(shape) * dtype.itemsize
        if isinstance(size, int):
            return self.allocated(heap.allocate(self.context, size))
        allocate = self.unit.module.helper("allocate", PTR, [PTR, I64], _allocate_or_fail)
        block = self.f.call(allocate, self.context, size)
        self.stop_if(block == 0)
        return block

    def allocated(self, block: Val) -> Val:
        self.require(block != 0, None)
        return block

    def constant(self, array: np.ndarray[Any, Any]) -> Val | Expression:
        f, type_ = self.f, Type.of(array.dtype)
        if array.ndim == 0:
            return f.const(type_, array.item())
        if array.size and not any(array.strides):
            return Splat(array.dtype, array.shape, f.const(type_, array.flat[0].item()))
        if array.nbytes <= _EMBEDDED_BYTES or f.module.target.embeds_constants:
            pointer = f.address(self.unit.module.constant_bytes(array.tobytes()))
        else:
            number = self.unit.constant_numbers.setdefault(id(array), len(self.unit.constants))
            self.unit.constants[number : number + 1] = [array]
            if (table := f.facts.get("constants")) is None:
                root = Context.ROOT.get(self.context)
                table = f.facts.note("constants", Context.CONSTANTS.get(root))
            pointer = f.load(table, PTR, number)
        return Array(array.dtype, array.shape, pointer, dense_strides(array.shape), Storage())

    # Loops

    @contextmanager
    def each_index(self, shape: Sequence[Index], work: Index = 0) -> Iterator[list[Index]]:
        """Scalar loops over a shape, in row-major order. Given each trip's `work`, they poll."""
        if not shape:
            yield []
            return
        inner = count(tuple(shape[1:])) * work
        if isinstance(work, int) and not work:
            outer = self.f.loop(0, shape[0])
        elif len(shape) == 1 or (isinstance(inner, int) and inner <= reporting.BUDGET):
            outer, work = self.polled_loop(0, shape[0], inner), 0
        else:
            outer = self.polled_loop(0, shape[0], 1)
        with outer as first, self.each_index(shape[1:], work) as rest:
            yield [first, *rest]

    @contextmanager
    def polled_loop(self, start: Index, stop: Index, work: Index, step: int = 1) -> Iterator[Val]:
        """A loop that lets Ctrl-C in: between stretches of trips, if each one's `work` is known."""
        f = self.f
        if not isinstance(work, int):
            with f.loop(start, stop, step) as at:
                yield at
                self.poll(work + 1)
            return
        stretch = (reporting.BUDGET // max(work, 1) + 1) * step
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= stretch:
            with f.loop(start, stop, step) as at:
                yield at
            self.spend((stop - start) // step * work)
            return
        reached = f.variable(I64, start)
        with f.while_() as stretches:
            first = reached.get()
            end = f.minimum(first + stretch, stop)
            with f.loop(first, end, step) as at:
                yield at
            # An empty loop costs something too, as it may be inside a long one.
            self.poll((end - first) // step * work + 1)
            reached.set(end)
            stretches.leave_if(end >= stop, likely=True)


def _refuse_sizes(f: Function, context: Val, site: Val, limit: Val, *sizes: Val) -> Val:
    """Reports a negative size, or a product above `limit`, and returns whether there is one."""
    product = f.const(I64, 1)
    for size in sizes:
        with f.if_(size < 0, likely=False):
            reporting.fail(context, site, size, 0, 0)
            f.ret(True)
    for size in sizes:
        product, overflows = f.with_overflow("mul", f.maximum(size, 1), product)
        with f.if_(overflows | (product > limit), likely=False):
            reporting.fail(context, reporting.OUT_OF_MEMORY_SITE, 0, 0, 0)
            f.ret(True)
    return f.const(BOOL, False)


def _allocate_or_fail(f: Function, context: Val, size: Val) -> Val:
    block = heap.allocate(context, size)
    with f.if_(block == 0, likely=False):
        reporting.fail(context, reporting.OUT_OF_MEMORY_SITE, 0, 0, 0)
    return block
