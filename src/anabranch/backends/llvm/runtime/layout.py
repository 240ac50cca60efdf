"""The records that native code keeps in memory, and how its routines are declared."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from anabranch.backends.llvm.emit.emitter import (
    I64,
    PTR,
    Function,
    Index,
    Module,
    Operand,
    Symbol,
    Type,
    Val,
)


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
    CAPACITY = Field(7)  # in bytes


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
    PLAN = Field(20, PTR)
    CONSTANTS = Field(21, PTR)
    THREADS = Field(22)
    HEAP_BYTES = Field(23)
    FREE = Field(24, PTR)
    BYTES = 8 * (24 + SIZE_CLASSES)


class Plan:
    """What the entry knows of a program. A record for each parameter, then each result, follows."""

    MAIN = Field(0, PTR)
    CONSTANTS = Field(1, PTR)
    REPORTER = Field(2, PTR)
    PARAMETERS, RESULTS = Field(3), Field(4)
    FRAME_WORDS = Field(5)
    IS_BRIEF = Field(6)  # too brief for releasing the GIL to be worth its cost
    IS_BARE = Field(7)  # whether the one result is returned without a tuple round it
    THREADS = Field(8)
    WORDS = 9


class Port:
    """A parameter or a result in a plan."""

    DTYPE, SCALAR_CLASS, PYTHON_CLASS = Field(0, PTR), Field(1, PTR), Field(2, PTR)
    WEAK = Field(3, PTR)  # True or False; null in a parameter that takes both
    ITEMSIZE, RANK = Field(4), Field(5)
    SIZES = Field(6)  # -1 where unknown
    WORDS = 6


ROUTINES: list[Routine] = []
_defining: WeakSet[Module] = WeakSet()


@dataclass(frozen=True)
class Routine:
    """A function of the runtime. Calling it emits a call, from any module."""

    name: str
    returns: Type | None
    params: tuple[Type, ...]
    build: Callable[..., Val | None]

    def symbol(self, module: Module) -> Symbol:
        if module in _defining:
            return Symbol(f"@{self.name}", self.returns, self.params)
        return module.external(self.name, self.returns, self.params)

    def __call__(self, first: Val, *others: Operand) -> Any:
        return first.function.call(self.symbol(first.function.module), first, *others)

    def define(self, module: Module) -> None:
        _defining.add(module)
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
