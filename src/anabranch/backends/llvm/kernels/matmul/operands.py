"""The description of a matrix product, and how its large forms are cut into chunks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from anabranch.backends.llvm.emit.emitter import (
    BOOL,
    I64,
    PTR,
    Function,
    Index,
    Symbol,
    Type,
    Val,
    known,
)
from anabranch.backends.llvm.runtime import pool

# Below this many estimated cycles, a second thread costs more than it saves.
_CYCLES_PER_THREAD = 10_000


@dataclass(frozen=True, eq=False)
class Matrix:
    """Elements in memory. Strides count elements, and may be zero or negative."""

    pointer: Val
    row_stride: Index
    column_stride: Index = 1

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.pointer, self.column_stride, self.row_stride)

    def at(self, row: Index, column: Index, type: Type) -> Val:
        index = row * self.row_stride + column * self.column_stride
        return self.pointer.function.offset(self.pointer, index, type)

    def starting_at(self, row: Index, column: Index, type: Type) -> Matrix:
        return Matrix(self.at(row, column, type), self.row_stride, self.column_stride)


# The size and the stride of each axis, outermost first.
Axes = tuple[tuple[Index, Index], ...]


@dataclass(frozen=True, eq=False)
class Unfolded:
    """A left operand that is a strided array, reshaped to a matrix."""

    pointer: Val
    rows: Axes
    columns: Axes


@dataclass(frozen=True, eq=False)
class Packed:
    """A right operand as consecutive row-major panels of `vectors` vectors' width each."""

    pointer: Val
    vectors: int


@dataclass(frozen=True, eq=False)
class Product:
    """`out[m, n] = a[m, k] @ b[k, n]`, or `+=`."""

    out: Matrix
    a: Matrix | Unfolded
    b: Matrix | Packed
    m: Index
    n: Index
    k: Index
    type: Type
    accumulate: bool
    context: Val
    interrupted: Symbol | None
    threads: int
    worker: Index = 0
    lower_only: bool = False  # whether what lies above the diagonal may be left out

    def leave_if_interrupted(self, is_time_to_ask: Val) -> None:
        """Returns from the function of a chunk."""
        f = self.context.function
        if self.interrupted:
            with f.if_(is_time_to_ask), f.if_(f.call(self.interrupted, self.context, self.worker)):
                f.ret()

    @property
    def matrices(self) -> tuple[Matrix, Matrix]:
        """The operands of a product that has plain ones."""
        assert isinstance(self.a, Matrix) and isinstance(self.b, Matrix)
        return self.a, self.b


def ceiling(count: Index, unit: Index) -> Any:
    """How many units cover `count`."""
    return (count + (unit - 1)) // unit


def useful_threads(f: Function, product: Product, cycles: Index) -> Index:
    if product.threads == 1:
        return 1
    return f.maximum(f.minimum(cycles // _CYCLES_PER_THREAD, product.threads), 1)


def run_chunks(
    f: Function, body: Callable[..., None], count: Index, threads: Index, *values: Any
) -> None:
    """Emits `body(f, chunk, *values)` for each chunk, in a function of its own.

    The first value is the Product. The Vals inside the values travel through a record on the
    stack and the constants stay constants, so equal products share one function.
    """
    travelling: list[Val] = []
    _map_vals(values, lambda val: travelling.append(val))
    record = f.alloca(I64, len(travelling), align=8)
    for position, val in enumerate(travelling):
        f.store(record, val, position)

    task = f.module.function(None, [PTR, I64, I64])
    argument, chunk, worker = task.params
    arrived = (task.load(argument, val.type, i) for i, val in enumerate(travelling))
    product, *others = _map_vals(values, lambda _: next(arrived))
    product = replace(product, worker=worker)
    if known(count) == 1:
        body(task, 0, product, *others)
        f.call(task.finish(), record, 0, 0)
        return
    product.leave_if_interrupted(chunk > 0)
    body(task, chunk, product, *others)
    symbol, waiting = task.finish(), None
    if product.interrupted:
        caller = f.module.function(None, [PTR])
        at = next(i for i, val in enumerate(travelling) if val is values[0].context)
        caller.call(product.interrupted, caller.load(caller.params[0], PTR, at), 0)
        waiting = caller.finish()

    def serially() -> None:
        each = f.module.helper(("each", symbol), None, [PTR, I64], partial(_each_chunk, symbol))
        f.call(each, record, count)

    shared = f.value(BOOL, threads > 1)
    when(shared, lambda: pool.parallel_for(f, symbol, record, count, waiting))
    when(~shared, serially)


def _each_chunk(task: Symbol, f: Function, record: Val, count: Val) -> None:
    """Out of line, so that a caller which only multiplies has no loop."""
    with f.loop(0, count) as chunk:
        f.call(task, record, chunk, 0)


def generalised(f: Function, product: Product) -> Product:
    """The product with its sizes and strides as run-time values, so that others can share its code.

    A stride of 1 stays known, since the kernels depend on it.
    """

    def hidden(value: Any) -> Any:
        if isinstance(value, Matrix):
            return replace(value, **{x.name: hidden(getattr(value, x.name)) for x in fields(value)})
        return f.literal(I64, str(value)) if isinstance(value, int) and value != 1 else value

    names = "out", "a", "b", "m", "n", "k"
    return replace(product, **{name: hidden(getattr(product, name)) for name in names})


def when(condition: Val | bool, emit: Callable[[], None]) -> None:
    """Runs what `emit` makes if `condition` holds, and makes nothing if it cannot."""
    if isinstance(condition, Val) and condition.known is None:
        with condition.function.if_(condition):
            emit()
    elif condition.known if isinstance(condition, Val) else condition:
        emit()


def _map_vals(value: Any, change: Callable[[Val], Any]) -> Any:
    if isinstance(value, Val):
        return change(value) if value.known is None or value.type is PTR else value.known
    if isinstance(value, tuple):
        return tuple([_map_vals(item, change) for item in value])
    if isinstance(value, Product | Matrix | Unfolded | Packed):
        return type(value)(*[_map_vals(item, change) for item in vars(value).values()])
    return value
