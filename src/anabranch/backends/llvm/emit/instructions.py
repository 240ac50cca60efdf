"""The instructions that do not branch: constants, conversions, lanes, memory and calls."""

from __future__ import annotations

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from anabranch.backends.llvm.emit.types import BOOL, I8, I32, I64, PTR, Number, Type
from anabranch.backends.llvm.emit.values import Index, Operand, Val, known, unify

if TYPE_CHECKING:
    from anabranch.backends.llvm.emit.module import Module


@dataclass(frozen=True)
class Symbol:
    """A function or an array in a module, or outside it. `text` is its `@name`."""

    text: str
    returns: Type | None = None
    params: tuple[Type, ...] = ()


def _constant(type: Type, number: Number) -> tuple[str, Number]:
    number = type.hold(number)
    text = type.spell(number)
    return text if type.lanes == 1 else f"splat ({type.element.text} {text})", number


_integer_constant = functools.lru_cache(4096)(_constant)  # not for floats, as -0.0 equals 0.0


class Instructions(ABC):
    """The half of `Function` that appends instructions to the current block."""

    module: Module

    @abstractmethod
    def emit(self, instruction: str) -> None:
        """Appends an instruction that has no result."""

    @abstractmethod
    def assign(self, type: Type, instruction: str) -> Val:
        """Appends an instruction and names its result."""

    @abstractmethod
    def literal(self, type: Type, text: str, known: Number | None = None) -> Val:
        """A value that needs no instruction."""

    # Constants

    def const(self, type: Type, number: Number) -> Val:
        """The constant with `number` in every lane. `const(PTR, 0)` is the null pointer."""
        spell = _integer_constant if number.__class__ is int else _constant
        return self.literal(type, *spell(type, number))

    def constants(self, element: Type, numbers: Sequence[Number]) -> Val:
        """The vector that holds `numbers`."""
        if len(numbers) == 1:
            return self.const(element, numbers[0])
        lanes = ", ".join(f"{element.text} {element.spell(element.hold(n))}" for n in numbers)
        return self.literal(element.vector(len(numbers)), f"<{lanes}>")

    def iota(self, type: Type) -> Val:
        """The vector 0, 1, 2, ..."""
        return self.constants(type.element, range(type.lanes))

    def value(self, type: Type, operand: Operand) -> Val:
        """`operand` as a value of `type`: numbers become constants and scalars are splatted."""
        if not isinstance(operand, Val):
            return self.const(type, operand)
        if operand.type is type:
            return operand
        if operand.type is not type.element:
            raise TypeError(f"expected {type}, found {operand.type}")
        return self.splat(operand, type.lanes)

    def address(self, symbol: Symbol) -> Val:
        return self.literal(PTR, symbol.text)

    # Conversions and arithmetic

    def cast(self, x: Val, to: Type, *, saturate: bool = False) -> Val:
        """Converts each lane to the element type of `to`, as C does.

        A float out of an integer's range gives some integer; with `saturate`, the nearest one,
        and 0 for NaN.
        """
        source, to = x.type, to.vector(x.type.lanes)
        if source is to:
            return x
        if to.kind == "bool":
            return x != 0
        if x.known is not None and not source.is_float and to.is_integer:
            return self.const(to, x.known)
        if source.text == to.text:
            return self.literal(to, x.text)
        if source.is_float and not to.is_float:
            name = "fptosi" if to.kind == "signed" else "fptoui"
            if saturate and source.lanes > 1 and self.module.target.is_x86:
                return self._saturated(x, to)
            if not saturate:
                return self.assign(to, f"freeze {self.assign(to, f'{name} {x} to {to.text}')}")
            clamped = self.intrinsic(f"{name}.sat", x, returns=to, overloads=(to, source))
            if to != I64:
                return clamped
            # After Python's `int` has made this very test, LLVM drops the clamping.
            return self.select(self.intrinsic("fabs", x) < 2.0**63, self.cast(x, to), clamped)
        if source.is_float:
            name = "fpext" if to.bits > source.bits else "fptrunc"
        elif to.is_float:
            name = "sitofp" if source.kind == "signed" else "uitofp"
        elif "pointer" in (source.kind, to.kind):
            name = "inttoptr" if to.kind == "pointer" else "ptrtoint"
        elif to.bits < source.bits:
            name = "trunc"
        else:
            name = "sext" if source.kind == "signed" else "zext"
        return self.assign(to, f"{name} {x} to {to.text}")

    def _saturated(self, x: Val, to: Type) -> Val:
        """On x86, LLVM's own intrinsic converts one lane at a time."""
        least = -(1 << to.bits - 1) if to.kind == "signed" else 0
        beyond = least + (1 << to.bits)  # like `least`, a float holds it exactly
        floored = self.select(x > float(least), x, float(least))
        whole = self.select(x >= float(beyond), beyond - 1, self.cast(floored, to))
        return self.select(x != x, 0, whole)

    def bitcast(self, x: Val, to: Type) -> Val:
        """The same bits as another type. A scalar `to` as wide as one lane means each lane."""
        if to.lanes == 1 and to.bits == x.type.bits:
            to = to.vector(x.type.lanes)
        if x.type.text == to.text:
            return self.cast(x, to)
        return self.assign(to, f"bitcast {x} to {to.text}")

    def select(self, condition: Val, if_true: Operand, if_false: Operand) -> Val:
        """Chooses lane by lane. Two Python integers are taken as 64-bit."""
        if not isinstance(if_true, Val) and not isinstance(if_false, Val):
            if_true = self.const(I64, if_true)
        a, b = unify(if_true, if_false)
        if condition.type.lanes > 1:
            a, b = self.splat(a, condition.type.lanes), self.splat(b, condition.type.lanes)
        if condition.known is not None or a.text == b.text:
            return a if condition.known else b
        return self.assign(a.type, f"select {condition}, {a}, {b}")

    def minimum(self, a: Operand, b: Operand) -> Any:
        """The lesser operand, or NaN if either is. Two Python numbers give a Python number."""
        return self._extreme("min", a, b)

    def maximum(self, a: Operand, b: Operand) -> Any:
        """The greater operand, or NaN if either is. Two Python numbers give a Python number."""
        return self._extreme("max", a, b)

    def _extreme(self, name: str, left: Operand, right: Operand) -> Operand:
        if not isinstance(left, Val) and not isinstance(right, Val):
            return min(left, right) if name == "min" else max(left, right)
        a, b = unify(left, right)
        if a.known is not None and a.known == a.known:
            a, b = b, a
        if not a.type.is_float:
            if a.known is not None and b.known is not None:
                return self.const(a.type, self._extreme(name, a.known, b.known))  # type: ignore[arg-type]
            if a.type.lanes == 1:  # unoptimised, LLVM is slow to compile the intrinsic
                return self.select(a < b if name == "min" else a > b, a, b)
            return self.intrinsic(("s" if a.type.kind == "signed" else "u") + name, a, b)
        # This is one instruction on most machines, and lets a NaN in `a` through.
        chosen = self.select(b < a if name == "min" else b > a, b, a)
        return self.select(b != b, b, chosen)

    def fma(self, a: Val, b: Operand, c: Operand) -> Val:
        """`a * b + c`, fused where the machine can."""
        if not a.type.is_float:
            return a * b + c
        a, b = unify(a, b)
        a, c = unify(a, c)
        if not self.module.target.has_fma:
            return a * b + c
        return self.intrinsic("fma", a, self.value(a.type, b), c)

    # Lanes

    def splat(self, x: Val, lanes: int) -> Val:
        """A scalar repeated in every lane. A vector of that many lanes is returned as it is."""
        if x.type.lanes == lanes:
            return x
        if x.type.lanes != 1:
            raise TypeError(f"expected a scalar or {lanes} lanes, found {x.type}")
        type = x.type.vector(lanes)
        if x.known is not None:
            return self.const(type, x.known)
        first = self.assign(type, f"insertelement {type.text} poison, {x}, i64 0")
        return self.assign(
            type, f"shufflevector {first}, {type.text} poison, <{lanes} x i32> zeroinitializer"
        )

    def shuffle(self, a: Val, lanes: Sequence[int], b: Val | None = None) -> Val:
        """Picks `lanes` from the lanes of `a` followed by those of `b` (zeros by default)."""
        b = self.const(a.type, 0) if b is None else b
        if len(lanes) == 1:
            return self.extract(a if lanes[0] < a.type.lanes else b, lanes[0] % a.type.lanes)
        if a.type.lanes == 1:
            a, b = self.insert(self.splat(a, 2), 1, b), self.const(a.type.vector(2), 0)
        if list(lanes) == list(range(a.type.lanes)):
            return a
        picks = self.constants(I32, lanes)
        return self.assign(a.type.vector(len(lanes)), f"shufflevector {a}, {b}, {picks}")

    def extract(self, x: Val, lane: Index) -> Val:
        if x.type.lanes == 1:
            return x
        if x.known is not None:
            return self.const(x.type.element, x.known)
        return self.assign(x.type.element, f"extractelement {x}, {self._index(lane)}")

    def insert(self, x: Val, lane: Index, element: Operand) -> Val:
        element = self.value(x.type.element, element)
        if x.type.lanes == 1:
            return element
        return self.assign(x.type, f"insertelement {x}, {element}, {self._index(lane)}")

    def first_lanes(self, count: Index, lanes: int) -> Val:
        """The mask of the lanes below `count`, which may be negative or above `lanes`."""
        if (number := known(count)) is not None:
            if number <= 0 or number >= lanes:
                return self.const(BOOL.vector(lanes), number > 0)
            return self.constants(BOOL, [lane < number for lane in range(lanes)])
        clamped = self.maximum(self.minimum(count, lanes), 0)
        narrow = I32 if lanes <= 16 or lanes > 127 else I8
        return self.iota(narrow.vector(lanes)) < self.cast(clamped, narrow)

    def reduce(self, operation: str, x: Val) -> Val:
        """Combines the lanes, in any order, by add, mul, min, max, and, or or xor."""
        element = x.type.element
        if x.type.lanes == 1:
            return x
        if operation in ("min", "max") and element.is_float:
            beats = operator.lt if operation == "min" else operator.gt
            extreme = self._fold_halves(x, lambda a, b: self.select(beats(a, b), a, b))
            return self.select(self.any(x != x), math.nan, extreme)
        if element.is_float:
            return self._fold_halves(x, operator.add if operation == "add" else operator.mul)
        if operation in ("min", "max"):
            operation = ("s" if element.kind == "signed" else "u") + operation
        return self.intrinsic(f"vector.reduce.{operation}", x, returns=element)

    def _fold_halves(self, x: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """LLVM's own reductions of floats may take another order when they are optimised."""
        while (lanes := x.type.lanes) > 2 and lanes % 2 == 0:
            halves = range(lanes // 2), range(lanes // 2, lanes)
            x = combine(*(self.shuffle(x, half) for half in halves))
        return functools.reduce(combine, (self.extract(x, lane) for lane in range(lanes)))

    def any(self, mask: Val) -> Val:
        return self.reduce("or", mask)

    def all(self, mask: Val) -> Val:
        return self.reduce("and", mask)

    # Calls

    def intrinsic(
        self,
        name: str,
        *args: Val,
        returns: Type | None = None,
        overloads: Sequence[Type] | None = None,
    ) -> Val:
        """Calls `llvm.<name>`. The result and the overload default to the first argument's type."""
        returns = returns or args[0].type
        overloads = (args[0].type,) if overloads is None else overloads
        callee = self._declare_intrinsic(name, returns.text, overloads, args)
        return self.assign(returns, f"call {callee}({', '.join(map(str, args))})")

    def void_intrinsic(self, name: str, *args: Val, overloads: Sequence[Type] = ()) -> None:
        callee = self._declare_intrinsic(name, "void", overloads, args)
        self.emit(f"call {callee}({', '.join(map(str, args))})")

    def with_overflow(self, operation: str, a: Operand, b: Operand) -> tuple[Val, Val]:
        """The wrapped result of add, sub or mul, and whether it overflowed."""
        a, b = unify(a, b)
        name = f"{'s' if a.type.kind == 'signed' else 'u'}{operation}.with.overflow"
        pair = f"{{{a.type.text}, {a.type.mask.text}}}"
        callee = self._declare_intrinsic(name, pair, (a.type,), (a, b))
        return self._unpair(a.type, f"call {callee}({a}, {b})")

    def _unpair(self, type: Type, instruction: str) -> tuple[Val, Val]:
        pair = f"{{{type.text}, {type.mask.text}}} {self.assign(type, instruction).text}"
        first = self.assign(type, f"extractvalue {pair}, 0")
        return first, self.assign(type.mask, f"extractvalue {pair}, 1")

    def _declare_intrinsic(
        self, name: str, returns: str, overloads: Sequence[Type], args: Sequence[Val]
    ) -> str:
        name = ".".join(["@llvm", name, *(type.suffix for type in overloads)])
        self.module.declare(name, returns, [arg.type for arg in args])
        return f"{returns} {name}"

    def call(self, callee: Symbol, *args: Operand) -> Any:
        """Calls a function of the module or an external one. The result is a Val, or None."""
        values = [self.value(type, arg) for type, arg in zip(callee.params, args, strict=True)]
        return self.call_pointer(self.address(callee), callee.returns, *values)

    def call_pointer(self, pointer: Val, returns: Type | None, *args: Val) -> Any:
        """Calls through a function pointer. The result is a Val, or None."""
        operands = f"{pointer.text}({', '.join(map(str, args))})"
        if returns is None:
            return self.emit(f"call void {operands}")
        return self.assign(returns, f"call {returns.text} {operands}")

    # Memory

    def _index(self, index: Index) -> Val:
        return self.cast(index, I64) if isinstance(index, Val) else self.const(I64, index)

    def offset(self, pointer: Val, index: Index, type: Type = I8) -> Val:
        """`pointer` moved by `index` elements. A vector of indices gives a vector of pointers."""
        if not isinstance(index, Val) or index.type.kind != "signed":
            index = self._index(index)
        result = PTR.vector(max(pointer.type.lanes, index.type.lanes))
        if index.known == 0 and result is pointer.type:
            return pointer
        return self.assign(result, f"getelementptr {type.element.stored.text}, {pointer}, {index}")

    def load(
        self,
        pointer: Val,
        type: Type,
        index: Index = 0,
        *,
        mask: Val | None = None,
        fill: Operand = 0,
    ) -> Val:
        """Reads adjacent elements from element `index` on. Masked-off lanes read as `fill`."""
        pointer, stored = self.offset(pointer, index, type), type.stored
        if mask is None or mask.known:
            loaded = self.assign(stored, f"load {stored.text}, {pointer}, align {type.itemsize}")
        else:
            others = self.cast(self.value(type, fill), stored)
            loaded = self._masked("load", pointer, mask, others)
        return self.cast(loaded, type)

    def store(self, pointer: Val, x: Val, index: Index = 0, *, mask: Val | None = None) -> None:
        """Writes adjacent elements from element `index` on."""
        pointer, x = self.offset(pointer, index, x.type), self.cast(x, x.type.stored)
        if mask is None or mask.known:
            self.emit(f"store {x}, {pointer}, align {x.type.itemsize}")
        else:
            self._masked("store", pointer, mask, x)

    def gather(
        self, pointer: Val, type: Type, indices: Val, *, mask: Val | None = None, fill: Operand = 0
    ) -> Val:
        """Reads `pointer[indices]`. Either may be a vector; `type` gives the element type."""
        pointers = self.offset(pointer, indices, type)
        type = type.vector(pointers.type.lanes)
        if type.lanes == 1:
            return self.load(pointers, type, mask=mask, fill=fill)
        mask = self.const(type.mask, True) if mask is None else mask
        others = self.cast(self.value(type, fill), type.stored)
        return self.cast(self._masked("gather", pointers, mask, others), type)

    def scatter(self, pointer: Val, x: Val, indices: Val, *, mask: Val | None = None) -> None:
        """Writes `pointer[indices]`. Of lanes with one address, the last wins."""
        pointers = self.offset(pointer, indices, x.type)
        if pointers.type.lanes == 1:
            return self.store(pointers, x, mask=mask)
        x = self.splat(self.cast(x, x.type.stored), pointers.type.lanes)
        self._masked("scatter", pointers, self.const(x.type.mask, 1) if mask is None else mask, x)

    def _masked(self, name: str, pointer: Val, mask: Val, x: Val) -> Any:
        """A masked access, where `x` is what is stored, or what fills the unread lanes."""
        type = x.type
        if type.lanes == 1:
            # LLVM masks only vectors, so the second lane of a pair stays off.
            pair = self._masked(name, pointer, self.shuffle(mask, (0, 1)), self.splat(x, 2))
            return self.extract(pair, 0) if name == "load" else None
        if name in ("load", "store") and self.module.target.is_gpu:
            # LLVM's NVPTX back end aborts on some masked loads, and takes these apart safely.
            pointers = self.offset(pointer, self.iota(I64.vector(type.lanes)), type)
            return self._masked("gather" if name == "load" else "scatter", pointers, mask, x)
        mask = self.splat(mask, type.lanes)
        aligned = f"{pointer.type.text} align {type.itemsize} {pointer.text}"
        name, overloads = f"masked.{name}", (type, pointer.type)
        if name in ("masked.load", "masked.gather"):
            callee = self._declare_intrinsic(name, type.text, overloads, (pointer, mask, x))
            return self.assign(type, f"call {callee}({aligned}, {mask}, {x})")
        callee = self._declare_intrinsic(name, "void", overloads, (x, pointer, mask))
        return self.emit(f"call {callee}({x}, {aligned}, {mask})")

    def copy_bytes(self, to: Val, source: Val, count: Index) -> None:
        args = to, source, self._index(count), self.const(BOOL, False)
        self.void_intrinsic("memcpy", *args, overloads=(PTR, PTR, I64))

    def zero_bytes(self, to: Val, count: Index) -> None:
        args = to, self.const(I8, 0), self._index(count), self.const(BOOL, False)
        self.void_intrinsic("memset", *args, overloads=(PTR, I64))

    # Atomics. An ordering is monotonic, acquire, release, acq_rel or seq_cst.

    def atomic_load(self, pointer: Val, type: Type, ordering: str = "seq_cst") -> Val:
        place = f"{pointer} {ordering}, align {type.itemsize}"
        return self.assign(type, f"load atomic {type.text}, {place}")

    def atomic_store(self, pointer: Val, x: Val, ordering: str = "seq_cst") -> None:
        self.emit(f"store atomic {x}, {pointer} {ordering}, align {x.type.itemsize}")

    def atomic_update(self, operation: str, pointer: Val, x: Val, ordering: str = "seq_cst") -> Val:
        """Applies add, sub, xchg, and, or, min, max, ... in memory, and gives the old value."""
        return self.assign(x.type, f"atomicrmw {operation} {pointer}, {x} {ordering}")

    def compare_exchange(self, pointer: Val, expected: Operand, new: Operand) -> tuple[Val, Val]:
        """Stores `new` if `expected` is there. Gives the old value, and whether it stored."""
        old, new = unify(expected, new)
        return self._unpair(new.type, f"cmpxchg {pointer}, {old}, {new} seq_cst seq_cst")
