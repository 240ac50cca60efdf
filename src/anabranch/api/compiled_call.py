"""A program that serves every call of a function for which its guards hold."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.api.computation import Computation
from anabranch.api.tracing import Traced
from anabranch.arrays.host import as_argument, host_tensor, is_foreign_array, is_host_array
from anabranch.arrays.resident import Resident, buffer_of
from anabranch.capture.guards import Op, run_guards
from anabranch.ir.primitive import locate
from anabranch.support import tree
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.tensor import NeedsValue, known_value, to_dtype, to_tensor, value_of

Array = np.ndarray[Any, Any]

_NEVER_CHANGES = "an array on an accelerator never changes. Write to its .copy(), and return that."


def engine_array(leaf: Any) -> Array:
    """An argument as engines take it. It is the caller's own memory wherever that can be."""
    leaf = as_argument(leaf) if is_foreign_array(leaf) else leaf
    if isinstance(leaf, Resident):
        return buffer_of(leaf)
    if not isinstance(leaf, np.ndarray) or not is_host_array(leaf):
        tensor = to_tensor(leaf)
        leaf = known_value(tensor)
        if leaf is None:
            raise NeedsValue(value_of(tensor), "run a function on it")
    return np.require(leaf, to_dtype(leaf.dtype), ["C", "A", "E"])


class CompiledCall:
    def __init__(self, name: str, traced: Traced, engine: str, fastmath: bool) -> None:
        self.guards, self.outcome = traced.guards, traced.outcome
        self.failures = traced.failures
        self.written = [(each.register, each.parameter) for each in traced.written]
        makers = {each.parameter: value_of(each.final).node for each in traced.written}
        self._write_origins = {at: node.origin if node else "" for at, node in makers.items()}
        count = len(traced.weak_results) - len(self.written)
        self.in_place = {p: at for at, (_, p) in enumerate(self.written, count) if p is not None}
        # A written constant has no argument to be left in, so it is returned after the others.
        self.weak_results = traced.weak_results[: len(traced.weak_results) - len(self.in_place)]
        self.weak_parameters = traced.weak_parameters
        self.computation = Computation(
            name,
            traced.program,
            (),
            tree.LEAF,
            self.weak_results,
            engine,
            fastmath=fastmath,
            in_place=self.in_place,
        )
        self.watches: list[Any] = []  # on the Variables that it was traced for
        # The short ways into it, by which of its arrays are strided.
        self.repeats: dict[frozenset[int], Any] = {}

    def matches(self, arguments: Sequence[Any]) -> tuple[list[Any], list[Any]] | None:
        """The registers and what is fed, if it serves these arguments."""
        return run_guards(self.guards, arguments) if self.computation._fits_variables() else None

    def minding_failures(self, repeat: Callable[..., Any]) -> Callable[..., Any]:
        """`repeat`, with what must follow if it fails."""

        def call(*arguments: Any) -> Any:
            try:
                return repeat(*arguments)
            except BaseException as error:
                registers, _ = run_guards(self.guards, arguments) or (None, None)
                raise self.failures.settle(error, registers) from error.__cause__

        return call if self.failures else repeat

    def run(self, arrays: list[Array], registers: list[Any], fed: list[Any]) -> Any:
        """`arrays` are the arguments' tensors. What the function captures follows them in `fed`."""
        arrays = arrays + [engine_array(each) for each in fed[len(arrays) :]]
        for op, register, at in self.guards:
            # Under an input_signature a list stands for an array, which may be written or returned.
            if op is Op.FEED and isinstance(registers[register], list | tuple | range):
                registers[register] = arrays[at] = np.array(arrays[at])
            elif op is Op.FEED and isinstance(registers[register], array.array):
                registers[register] = np.asarray(registers[register])
        targets = [registers[register] for register, _ in self.written]
        for target, (_, parameter) in zip(targets, self.written, strict=True):
            if isinstance(target, Resident):
                raise UnsupportedError(locate(_NEVER_CHANGES, self._write_origins[parameter]))
            if isinstance(target, np.ndarray) and not target.flags.writeable:
                raise ValueError("assignment destination is read-only")
            if parameter is not None:
                _set_apart(arrays, parameter, target)
        try:
            results = self.computation._runner.run(arrays)
        except BaseException as error:
            raise self.failures.settle(error, registers) from error.__cause__
        copies = iter(results[len(results) - len(self.written) + len(self.in_place) :])
        for target, (_, parameter) in zip(targets, self.written, strict=True):
            final = next(copies) if parameter is None else arrays[parameter]
            if isinstance(target, np.ndarray) and not np.may_share_memory(target, final):
                target[...] = final
        return self.outcome(list(map(_as_result, results, self.weak_results)), registers)


def _set_apart(arrays: list[Array], parameter: int, target: Any) -> None:
    """An engine writes only to memory that no other argument has, and no immutable tensor."""
    if not (isinstance(target, np.ndarray) and np.may_share_memory(target, arrays[parameter])):
        arrays[parameter] = np.array(arrays[parameter], order="C")
    for at, other in enumerate(arrays):
        if (
            at != parameter
            and isinstance(other, np.ndarray)
            and np.may_share_memory(other, arrays[parameter])
        ):
            arrays[at] = other.copy()


def _as_result(buffer: Any, weak: bool) -> Any:
    return host_tensor(buffer, weak) if isinstance(buffer, np.ndarray) else Resident(buffer, weak)
