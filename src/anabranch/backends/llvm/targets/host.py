"""What code generation needs to know about the machine.

`ANABRANCH_CPU` picks a lesser machine than the real one, by a name in `_NAMED`, so that its code
can be tested here.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

from anabranch.backends.llvm.emit.types import Type

_AVX2 = "+sse4.1,+avx,+avx2,+fma"
_NAMED = {
    "x86-64": ("x86_64", "x86-64", ""),
    "avx2": ("x86_64", "haswell", _AVX2),
    "avx512": ("x86_64", "skylake-avx512", f"{_AVX2},+avx512f,+avx512vl,+avx512bw,+avx512dq"),
    "aarch64": ("aarch64", "generic", "+neon"),
}


@dataclass(frozen=True)
class Host:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    has_fma: bool
    # Whether masked loads and stores of 32- and 64-bit elements are single instructions. They
    # work everywhere, but otherwise cost a branch for each lane.
    cheap_masks: bool

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self.vector_bytes == 64

    def lanes(self, type: Type) -> int:
        """How many elements of `type` fill a vector register."""
        return self.vector_bytes // type.itemsize


def host() -> Host:
    """The machine that code is generated for."""
    return named_host(os.environ.get("ANABRANCH_CPU", ""))


@cache
def named_host(name: str) -> Host:
    """The machine called `name`, or the real one for the empty name."""
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    if not name:
        return _describe(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    if name not in _NAMED:
        raise ValueError(f"ANABRANCH_CPU is {name!r}, but must be one of {', '.join(_NAMED)}")
    architecture, cpu, features = _NAMED[name]
    return _describe(f"{architecture}-{triple.partition('-')[2]}", cpu, features)


def _describe(triple: str, cpu: str, features: str) -> Host:
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if not triple.startswith("x86_64"):
        return Host(triple, cpu, features, 16, 32, has_fma=True, cheap_masks=False)
    if {"avx512f", "avx512vl", "avx512bw", "avx512dq"} <= present:
        features += ",-prefer-256-bit"
        return Host(triple, cpu, features, 64, 32, has_fma=True, cheap_masks=True)
    wide = "avx2" in present
    return Host(triple, cpu, features, 32 if wide else 16, 16, "fma" in present, cheap_masks=wide)
