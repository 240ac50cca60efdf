"""A program compiled to native code, with the callables that run it."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from anabranch.analysis.likely_counts import likely_counts
from anabranch.backends.llvm import runtime
from anabranch.backends.llvm.constants import held
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.program_cache import Lowered, cached
from anabranch.backends.llvm.runtime import host_arrays
from anabranch.backends.llvm.runtime.entry import (
    KEPT_HEAP_BYTES,
    PARAMETER_WORDS,
    RESULT_SIZES,
    free_heap_over,
)
from anabranch.backends.llvm.runtime.plans import Plan, Step
from anabranch.backends.llvm.targets import jit
from anabranch.backends.llvm.targets.target import Target, host
from anabranch.ir.graph import Region
from anabranch.ir.types import BOOL, COMPLEX128, FLOAT64, INT64, TensorType
from anabranch.support.collector import rare_collections
from anabranch.support.limits import deep_recursion
from anabranch.tracing.tensor import to_dtype

_PYTHON_CLASSES = {BOOL: bool, INT64: int, FLOAT64: float, COMPLEX128: complex}
_BRIEF_WORK = 2000
_CHARACTERS_A_SECOND = 500_000  # of LLVM text, when it is optimised
_SHORT_TEXT = 20_000
_HEAVY_WEIGHT_BYTES = 8 << 20
_SERVED_HEAP_BYTES = 1 << 30


class Executable:
    def __init__(
        self,
        program: Region,
        simplified: Callable[[], Region] | None = None,
        *,
        may_wait: bool = False,
        fastmath: bool = False,
        in_place: Mapping[int, int] | None = None,
        profiled: bool = False,
        light: bool = False,
        is_served: bool = False,
        integers: Mapping[int, int] | None = None,
    ) -> None:
        """`program` is simplified, or else `simplified()` gives that, if it is not in the cache.

        One that `may_wait` for another thread always releases the GIL. `in_place` maps a
        parameter to the result that the call leaves in that argument, and does not return.
        One that is `profiled` runs on one thread, and `marks` says what its marks stand for.
        One that is `light` may be left unoptimised until `optimise` is called.
        One that `is_served` will run again and again, so it keeps a larger heap while it lives.
        `integers` are the values that some parameters are likely to have.
        """
        target = self._target = replace(host(), threads=1) if profiled else host()
        self._in_place = dict(in_place or {})
        _check_in_place(program, self._in_place)
        written = tuple(sorted(self._in_place.items()))
        options = Options(
            fastmath, written, profiled, likely=likely_counts(program, integers or {})
        )
        lower = partial(_lower, simplified or (lambda: program), target, options)
        with rare_collections():
            unit = cached(program, target, options, lower)
        self._text = unit.text
        self._parameters = [param.tensor_type for param in program.params]
        self._results = [
            result.tensor_type
            for at, result in enumerate(program.results)
            if at not in self._in_place.values()
        ]
        self._reporter, self.marks = unit.reporter, unit.reporter.marks
        self._keeps_gil = unit.keeps_gil and not may_wait
        self._constants = [held(constant) for constant in unit.constants]
        self._constant_table = np.array([c.ctypes.data for c in self._constants], np.uint64)
        self._kept_bytes = _SERVED_HEAP_BYTES if is_served else KEPT_HEAP_BYTES
        self._load(_light_effort(unit) if light else jit.Effort.FULL)
        if is_served:
            address = jit.symbol_address(free_heap_over.name, light=True)
            free = ctypes.CFUNCTYPE(None, ctypes.c_int64)(address)
            weakref.finalize(self, free, KEPT_HEAP_BYTES).atexit = False

    @property
    def seconds_to_optimise(self) -> float:
        """A rough estimate of what `optimise` will take, which is 0 if there is nothing to do."""
        is_done = self._library.effort is jit.Effort.FULL
        return 0 if is_done else len(self._text) / _CHARACTERS_A_SECOND

    def optimise(self) -> None:
        """Later runs are quicker, and give the same bits."""
        if self.seconds_to_optimise:
            self._load(jit.Effort.FULL)

    def _load(self, effort: jit.Effort) -> None:
        self._library = jit.compile_module(self._text, self._target, effort)
        if not self.seconds_to_optimise:
            host_arrays.install()
        self._plain = self.entry([None] * len(self._parameters), [np.ndarray] * len(self._results))

    def entry(self, weak: Sequence[bool | None], classes: Sequence[type]) -> Callable[..., Any]:
        """A native callable from arrays and numbers to a tuple of arrays. See `run_in`."""
        plan = Plan(len(weak))
        results = self.run_in(plan, range(len(weak)), weak, classes)
        return plan.returning(plan.make(Step.TUPLE, *results), bool(self.seconds_to_optimise))

    def run_in(
        self,
        plan: Plan,
        arguments: Sequence[int],
        weak: Sequence[bool | None],
        classes: Sequence[type],
    ) -> Sequence[int]:
        """Adds a run to a plan. Gives the registers of the results, which are of these `classes`.

        The plan gives up on arguments that are not exactly what this was compiled for, and on a
        written one that is read-only or overlaps another. A parameter's weakness may be None,
        for either.
        """
        frame_words = PARAMETER_WORDS * len(self._parameters) + sum(
            RESULT_SIZES.word + type_.rank for type_ in self._results
        )
        words = [
            self._library.address("anabranch_main"),
            self._constant_table.ctypes.data,
            id(self._reporter),
            len(self._parameters),
            len(self._results),
            frame_words,
            self._keeps_gil,
            self._target.threads,
            bool(self._in_place),
            self._kept_bytes,
        ]
        for at, (type_, is_weak) in enumerate(zip(self._parameters, weak, strict=True)):
            words += _port(type_, -1 if is_weak is None else is_weak, at in self._in_place)
        for type_, kind in zip(self._results, classes, strict=True):
            words += _port(type_, id(kind), False)
        # The plan keeps alive what the words point to.
        plan.constant((self._library, self._reporter, self._constants, self._constant_table))
        return plan.run(words, arguments)

    def run(self, arrays: Sequence[np.ndarray[Any, Any]]) -> list[np.ndarray[Any, Any]]:
        """Runs on arrays of the parameters' types, in any layout."""
        results = self._plain(*arrays)
        if results is NotImplemented:
            self._check_written(arrays)
            dense = [np.require(item, requirements=["C", "A", "E"]) for item in arrays]
            results = self._plain(*dense)
            if results is NotImplemented:
                raise TypeError(f"expected arrays of types {', '.join(map(str, self._parameters))}")
            for at in self._in_place:
                if dense[at] is not arrays[at]:
                    arrays[at][...] = dense[at]
        return list(results)

    def _check_written(self, arrays: Sequence[np.ndarray[Any, Any]]) -> None:
        for at in self._in_place:
            if not arrays[at].flags.writeable:
                raise ValueError(f"argument {at} is written, but is read-only")
            if any(np.shares_memory(arrays[at], x) for x in (*arrays[:at], *arrays[at + 1 :])):
                raise ValueError(f"argument {at} is written, but shares memory with another")

    def llvm_ir(self) -> str:
        return self._library.optimised_text()

    def assembly(self) -> str:
        return self._library.assembly()


def _light_effort(unit: Lowered) -> jit.Effort:
    if len(unit.text) <= _SHORT_TEXT and runtime.is_optimised():
        return jit.Effort.FULL
    is_heavy = sum(constant.nbytes for constant in unit.constants) >= _HEAVY_WEIGHT_BYTES
    return jit.Effort.KERNELS if is_heavy else jit.Effort.NONE


def _check_in_place(program: Region, in_place: Mapping[int, int]) -> None:
    for parameter, result in in_place.items():
        if not (0 <= parameter < len(program.params) and 0 <= result < len(program.results)):
            raise ValueError(f"there is no parameter {parameter} or no result {result}")
        old, new = program.params[parameter].tensor_type, program.results[result].tensor_type
        if (old.dtype, old.rank) != (new.dtype, new.rank):
            raise TypeError(f"a result of type {new} cannot be left in an argument of type {old}")
    if len(set(in_place.values())) < len(in_place):
        raise ValueError("each argument that is written needs a result of its own")


def _lower(simplified: Callable[[], Region], target: Target, options: Options) -> Lowered:
    # Imported here, as a program found in the cache needs neither.
    from anabranch.backends.llvm.lower.program import lower_program
    from anabranch.backends.llvm.passes import prepare
    from anabranch.passes.legalise.dtypes import as_stored
    from anabranch.passes.loops.specialising import specialise

    program = simplified()
    with deep_recursion():
        prepared = prepare(as_stored(specialise(program, options.likely)), target, options.fastmath)
        unit = lower_program(prepared, target, options, program.results)
    keeps_gil = unit.analysis.total_work <= _BRIEF_WORK and not unit.workers_may_report
    return Lowered(unit.module.text(), unit.constants, unit.reporter, keeps_gil)


def _port(type_: TensorType, form: int, is_written: bool) -> list[int]:
    """The words of a `Port`. `form` is its WEAK or its ARRAY_CLASS."""
    dtype, is_scalar = to_dtype(type_.dtype), type_.rank == 0 and not is_written
    python_class = _PYTHON_CLASSES.get(dtype) if is_scalar and form else None
    return [
        id(dtype),
        id(dtype.type) if is_scalar else 0,
        id(python_class) if python_class else 0,
        form,
        dtype.itemsize,
        type_.rank,
        is_written,
        *(-1 if size is None else size for size in type_.known_shape),
    ]
