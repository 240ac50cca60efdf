"""The types of LLVM values. Unlike LLVM's own, integer types know their sign."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Literal

import numpy as np

from anabranch.ir.types import is_bool

if TYPE_CHECKING:
    import numpy.typing as npt

Kind = Literal["float", "signed", "unsigned", "bool", "pointer"]
Number = bool | int | float

_KINDS: dict[str, Kind] = {"f": "float", "i": "signed", "u": "unsigned", "b": "bool"}
_FLOAT_NAMES = {32: "float", 64: "double"}


class Type:
    """A scalar (one lane) or a vector. Types are interned, so compare them with `is` or `==`.

    A bool is an `i1` in registers and a byte in memory.
    """

    __slots__ = ("bits", "is_float", "is_integer", "kind", "lanes", "suffix", "text")

    def __init__(self, kind: Kind, bits: int, lanes: int) -> None:
        self.kind, self.bits, self.lanes = kind, bits, lanes
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        if kind == "pointer":
            name, suffix = "ptr", "p0"
        elif kind == "float":
            name, suffix = _FLOAT_NAMES[bits], f"f{bits}"
        else:
            name = suffix = f"i{bits}"
        self.text = name if lanes == 1 else f"<{lanes} x {name}>"
        # How the names of overloaded intrinsics spell this type.
        self.suffix = suffix if lanes == 1 else f"v{lanes}{suffix}"

    @staticmethod
    def make(kind: Kind, bits: int, lanes: int = 1) -> Type:
        key = kind, bits, lanes
        return _INTERNED.get(key) or _INTERNED.setdefault(key, Type(kind, bits, lanes))

    @staticmethod
    def of(dtype: npt.DTypeLike, lanes: int = 1) -> Type:
        """The type that holds `lanes` elements of a NumPy dtype."""
        dtype = np.dtype(dtype)
        return Type.make(_KINDS[dtype.kind], 1 if is_bool(dtype) else 8 * dtype.itemsize, lanes)

    def vector(self, lanes: int) -> Type:
        """The same element type with another number of lanes."""
        return self if lanes == self.lanes else Type.make(self.kind, self.bits, lanes)

    @property
    def element(self) -> Type:
        return self.vector(1)

    @property
    def mask(self) -> Type:
        """The result of comparing two values of this type."""
        return Type.make("bool", 1, self.lanes)

    @property
    def signed(self) -> Type:
        return Type.make("signed", self.bits, self.lanes)

    @property
    def unsigned(self) -> Type:
        return Type.make("unsigned", self.bits, self.lanes)

    @property
    def stored(self) -> Type:
        """The form in memory."""
        return Type.make("unsigned", 8, self.lanes) if self.kind == "bool" else self

    @property
    def itemsize(self) -> int:
        """The bytes that one element takes in memory."""
        return max(1, self.bits // 8)

    def hold(self, number: Number) -> Number:
        """`number` as this type holds it: rounded, or wrapped around."""
        if self.is_float:
            if self.bits == 64:
                return float(number)
            with np.errstate(over="ignore"):
                return float(np.float32(number))
        if self.kind == "bool":
            return bool(number)
        if number != int(number):
            raise TypeError(f"{number} is not a value of {self}")
        if self.kind == "pointer" and number:
            raise TypeError("the only constant pointer is null")
        half = 1 << (self.bits - 1) if self.kind == "signed" else 0
        return ((int(number) + half) & ((1 << self.bits) - 1)) - half

    def spell(self, number: Number) -> str:
        """The text of one element, which `hold` gave."""
        if self.is_float:
            return "0x" + struct.pack(">d", number).hex().upper()
        if self.kind == "bool":
            return "true" if number else "false"
        return "null" if self.kind == "pointer" else str(number)

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}" + (f"x{self.lanes}" if self.lanes > 1 else "")


_INTERNED: dict[tuple[Kind, int, int], Type] = {}

BOOL = Type.make("bool", 1)
I8, I32, I64 = (Type.make("signed", bits) for bits in (8, 32, 64))
U64 = Type.make("unsigned", 64)
F32, F64 = Type.make("float", 32), Type.make("float", 64)
PTR = Type.make("pointer", 64)
