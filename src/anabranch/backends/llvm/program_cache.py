"""Keeps a traced program's LLVM text in the disk cache.

The passes and the lowering take about as long as LLVM does, so caching object code alone would
save only half. The key covers the traced program, this package's files, NumPy, the target and the
options. Arrays and exception classes that came from the program are stored as references into it,
so a model's weights are not written out again.
"""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.runtime.reports import Reporter
from anabranch.backends.llvm.targets import cache
from anabranch.backends.llvm.targets.target import Target
from anabranch.ir.graph import Region, Value
from anabranch.ir.primitive import Fault
from anabranch.ir.regions import call
from anabranch.ir.types import Size
from anabranch.primitives.foreign import PythonFunction
from anabranch.primitives.subroutines import Subroutine


@dataclass(frozen=True)
class Lowered:
    text: str
    constants: list[np.ndarray[Any, Any]]
    reporter: Reporter
    keeps_gil: bool


def cached(
    program: Region, target: Target, options: Options, lower: Callable[[], Lowered]
) -> Lowered:
    if not cache.is_on():
        return lower()
    fingerprint = _Fingerprint(program)
    setting = repr((target, options))
    path = cache.entry_path(cache.environment(), setting, fingerprint.digest.hexdigest())
    stored = path and cache.read(path)
    if stored:
        return _Reader(stored, fingerprint.objects).load()
    lowered, content = lower(), io.BytesIO()
    given = set(map(id, fingerprint.objects))
    if path and cache.has_room(sum(x.nbytes for x in lowered.constants if id(x) not in given)):
        _Writer(content, fingerprint.objects).dump(lowered)
        cache.write(path, content.getvalue())
    return lowered


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, objects: list[Any]) -> None:
        super().__init__(io.BytesIO(content))
        self.objects = objects

    def persistent_load(self, number: int) -> Any:
        return self.objects[number]


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, objects: list[Any]) -> None:
        super().__init__(file)
        self.numbers = {id(item): number for number, item in enumerate(objects)}

    def persistent_id(self, item: Any) -> int | None:
        return self.numbers.get(id(item))


class _Fingerprint:
    """A hash of all that a program says, and the objects in it that are kept by reference."""

    def __init__(self, program: Region) -> None:
        self.digest = hashlib.sha256()
        self.objects: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._add_program(program)

    def _add_program(self, program: Region) -> None:
        self._add(self._edges(program))
        for node in program.walk():
            is_call = node.primitive is call
            attrs = {name: self._attribute(value, is_call) for name, value in node.attrs.items()}
            values = [*map(self._value, node.inputs)], [*map(self._value, node.outputs)]
            regions = [*map(self._edges, node.regions)]
            self._add((node.primitive.name, attrs, values, regions, node.origin, node.device))

    def _add(self, description: Any) -> None:
        self.digest.update(repr(description).encode(errors="backslashreplace"))

    def _edges(self, region: Region) -> Any:
        params, results = [*map(self._value, region.params)], [*map(self._value, region.results)]
        return params, len(region.nodes), results

    def _number(self, item: Any) -> int:
        return self._numbers.setdefault(item, len(self._numbers))

    def _value(self, value: Value) -> Any:
        if value in self._numbers:
            return self._numbers[value]
        number, shape = self._number(value), getattr(value.type, "shape", ())
        unknown = [self._number(size) for size in shape if isinstance(size, Size)]
        if value.constant is not None:
            self.objects.append(value.constant)
            self.digest.update(np.ascontiguousarray(value.constant).data)
        return number, str(value.type), unknown, value.constant is None

    def _attribute(self, value: Any, is_call: bool) -> Any:
        if isinstance(value, PythonFunction):  # the code depends only on the node's types
            if value not in self._numbers:
                self.objects.append(value)
            return self._number(value)
        if isinstance(value, Subroutine):
            if value not in self._numbers:
                self._add_program(value.body)
            return self._number(value)
        if isinstance(value, Fault):
            if value.also is not None and id(value.also) not in self._numbers:
                self.objects.append(value.also)
            # By name as well: a built-in class may also be that of a fault which we raise.
            return value.message, value.also and (self._number(id(value.also)), repr(value.also))
        # Differentiation has already run, so a call's custom rules do not matter.
        return type(value).__name__ if is_call else repr(value)
