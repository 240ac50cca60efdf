"""Runs a traced program on arrays, with the engine that it asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from anabranch.arrays.resident import on_host
from anabranch.backends.reference import interpret
from anabranch.distributed.running import is_distributed, runner_for
from anabranch.ir.graph import Region
from anabranch.ir.types import INDEX
from anabranch.passes.pipeline import simplify
from anabranch.support.collector import rare_collections
from anabranch.support.locks import new_lock
from anabranch.tracing.cells import Exclusive, contents_of, store_all
from anabranch.tracing.staging import Program

Array = np.ndarray[Any, Any]


class Runner:
    """It simplifies and compiles on first use.

    `in_place` and `is_served` are as for an `Executable`.
    """

    def __init__(
        self,
        program: Program,
        engine: str,
        fastmath: bool = False,
        in_place: Mapping[int, int] | None = None,
        is_served: bool = False,
    ) -> None:
        self.program, self.engine, self.fastmath = program, engine, fastmath
        self.is_distributed = is_distributed(program.region)
        self._in_place, self._is_served = dict(in_place or {}), is_served
        self._lock = new_lock()
        self._simplified: Region | None = None
        self._executable: Any = None
        self._integers: dict[int, int] = {}
        self._across_devices: dict[str, Any] = {}  # by engine

    @property
    def simplified(self) -> Region:
        """What every engine and exporter gets."""
        with self._lock:
            if self._simplified is None:
                self._simplified = simplify(self.program.region)
            return self._simplified

    def expect(self, arrays: list[Array]) -> None:
        """Notes the first arguments of a call, since later ones may well repeat its integers."""
        for at, (param, array) in enumerate(zip(self.program.region.params, arrays, strict=False)):
            if param.type == INDEX and isinstance(array, np.ndarray):
                self._integers[at] = int(array)

    def native(self, light: bool = False) -> Any:
        """The `Executable`, or what stands for it if the program spans devices."""
        if self.is_distributed:
            return self._distributed("native")
        with self._lock:
            if self._executable is None:
                with rare_collections():
                    from anabranch.backends.llvm.executable import Executable

                    self._executable = Executable(
                        self.program.region,
                        lambda: self.simplified,
                        fastmath=self.fastmath,
                        in_place=self._in_place,
                        light=light,
                        is_served=self._is_served,
                        integers=self._integers,
                    )
            return self._executable

    def run(self, arrays: list[Array]) -> list[Array]:
        """Takes arrays of the right types. Variables change only if the whole run succeeds."""
        program = self.program
        # Programs that meet in a collective must be free to run at the same time.
        with Exclusive(() if self.is_distributed else program.writes):
            results = self._execute(arrays + contents_of(program.reads))
            own = len(results) - len(program.writes)
            store_all(program.writes, map(on_host, results[own:]))
        return results[:own]

    def _distributed(self, engine: str) -> Any:
        with self._lock:
            if engine not in self._across_devices:
                self._across_devices[engine] = runner_for(self.simplified, engine, self.fastmath)
            return self._across_devices[engine]

    def _execute(self, arrays: list[Array]) -> list[Array]:
        if self.is_distributed:
            results = self._distributed(self.engine).run(arrays)
        elif self.engine == "native":
            return self.native().run([on_host(array) for array in arrays])
        else:
            found = interpret(self.simplified, [on_host(array) for array in arrays])
            results = [np.array(result, order="C") for result in found]
        for parameter, at in self._in_place.items():
            arrays[parameter][...] = on_host(results[at])
        return [result for at, result in enumerate(results) if at not in self._in_place.values()]
