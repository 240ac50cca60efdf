"""The records that native code keeps in memory, and how its routines are declared."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anabranch.backends.llvm.emit.function import Function
from anabranch.backends.llvm.emit.instructions import Symbol
from anabranch.backends.llvm.emit.module import Module
from anabranch.backends.llvm.emit.types import I8, I64, PTR, Type
from anabranch.backends.llvm.emit.values import Index, Operand, Val


@dataclass(frozen=True)
class Field:
    """A 64-bit word of a record, or the first of several."""

    word: int
    type: Type = I64

    def address(self, record: Val, index: Index = 0) -> Val:
        return record.function.offset(record, self.word + index, I64)

    def get(self, record: Val, index: Index = 0) -> Val:
        return record.function.load(self.address(record, index), self.type)

    def set(self, record: Val, value: Operand, index: Index = 0) -> None:
        f = record.function
        f.store(self.address(record, index), f.value(self.type, value))


class Block:
    """A heap block's header. The contents follow it, aligned to a cache line."""

    BYTES = 64
    REFERENCES = Field(0)
    SIZE_CLASS = Field(1)
    HOLDS_REFERENCES = Field(2)  # nonzero for a list whose slots each start with a block
    NEXT_FREE = Field(3, PTR)
    NEXT, PREVIOUS = Field(4, PTR), Field(5, PTR)  # among all the blocks of a context
    ALLOCATION = Field(6, PTR)
    CAPACITY = Field(7)  # in bytes; for a donated argument, the complement of its number


class List:
    """A list is one block: these fields, `CAPACITY` slots, and a written flag for each slot."""

    LENGTH, CAPACITY, SLOT_BYTES, FLAGS = Field(8), Field(9), Field(10), Field(11, PTR)
    BYTES = 64

    @staticmethod
    def slot(items: Val, index: Index, slot_bytes: Index) -> Val:
        return items.function.offset(items, Block.BYTES + List.BYTES + index * slot_bytes, I8)

    @staticmethod
    def flag(items: Val, index: Index) -> Val:
        return items.function.offset(List.FLAGS.get(items), index, I8)


class Context:
    """What one thread needs during one call. The workers' contexts follow the caller's."""

    SIZE_CLASSES = 256
    # A context starts with a block header. It heads the ring of blocks, and owns what is borrowed.
    ROOT = Field(8, PTR)
    BUDGET = Field(9)
    NEXT_POLL = Field(10)
    # These are the caller's alone.
    CANCELLED = Field(16)
    ERROR = Field(17, PTR)  # type, value and traceback
    DESCRIPTOR = Field(20, PTR)
    CONSTANTS = Field(21, PTR)
    THREADS = Field(22)
    HEAP_BYTES = Field(23)
    LOANS = Field(24, PTR)  # see `loans.py`
    STREAMS, MOST_STREAMS = Field(25), 3  # for each locked generator, its handle and its state
    FREE = Field(32, PTR)
    BYTES = 8 * (32 + SIZE_CLASSES)


class Descriptor:
    """What the entry knows of a program. A `Port` for each parameter and result follows."""

    MAIN = Field(0, PTR)
    CONSTANTS = Field(1, PTR)
    REPORTER = Field(2, PTR)
    PARAMETERS, RESULTS = Field(3), Field(4)
    FRAME_WORDS = Field(5)
    KEEPS_GIL = Field(6)  # for a program so brief that releasing it would cost more
    THREADS = Field(7)
    WRITES_ARGUMENTS = Field(8)
    KEPT_HEAP_BYTES = Field(9)  # a larger heap is not kept for the next call
    WORDS = 10


class Port:
    """A parameter or a result in a descriptor."""

    DTYPE, SCALAR_CLASS, PYTHON_CLASS = Field(0, PTR), Field(1, PTR), Field(2, PTR)
    WEAK = Field(3)  # of a parameter: 1 or 0, or -1 if it takes both
    ARRAY_CLASS = Field(3, PTR)  # of a result
    ITEMSIZE, RANK = Field(4), Field(5)
    IS_WRITTEN = Field(6)
    SIZES = Field(7)  # -1 where unknown
    WORDS = 7


ROUTINES: list[Routine] = []


@dataclass(frozen=True)
class Routine:
    """A function of the runtime. Calling it emits a call, from any module."""

    name: str
    returns: Type | None
    params: tuple[Type, ...]
    build: Callable[..., Val | None]

    def symbol(self, module: Module) -> Symbol:
        return module.external(self.name, self.returns, self.params)

    def __call__(self, first: Val, *others: Operand) -> Any:
        return first.function.call(self.symbol(first.function.module), first, *others)

    def define(self, module: Module) -> None:
        f = module.function(self.returns, self.params, name=self.name)
        result = self.build(f, *f.params)
        if result is not None:
            f.ret(result)
        f.finish()


def routine(returns: Type | None, *params: Type) -> Callable[[Callable[..., Any]], Routine]:
    def declare(build: Callable[..., Any]) -> Routine:
        ROUTINES.append(Routine(f"anabranch_{build.__name__}", returns, params, build))
        return ROUTINES[-1]

    return declare


def call_c(f: Function, name: str, returns: Type | None, *args: Val | int) -> Any:
    """Calls a function of libc or CPython. A Python integer is passed as 64 bits."""
    values = [f.value(I64, arg) if isinstance(arg, int) else arg for arg in args]
    return f.call(f.module.external(name, returns, [value.type for value in values]), *values)
