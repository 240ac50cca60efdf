"""Runs a program on unoptimised code until optimising it is worth the wait.

Both are made from the same LLVM text and give the same bits, so the clock may decide between them.
A run that outlasts a good part of the time that optimising takes is stopped, and starts again on
optimised code. A program that prints or changes a table cannot do that, so it is optimised at once.
"""

import time
from typing import Any

from anabranch.api.runner import Runner
from anabranch.arrays.resident import on_host
from anabranch.dataflow.strings import Array, Host
from anabranch.primitives import effects, foreign
from anabranch.support.deadline import watching
from anabranch.support.locks import new_lock

_LIGHT_RUNS = 3
_PATIENCE = 0.5  # as a share of the time to optimise


class _TooSlow(Exception):
    pass


class Tiers:
    def __init__(self, runner: Runner, host: Host) -> None:
        self.runner, self._host = runner, host
        self._light_runs_left = _LIGHT_RUNS
        self._light: Any = None  # the executable, while it is not optimised
        self._lock = new_lock()

    def run(self, arguments: list[Array]) -> list[Array]:
        if self._light_runs_left and (seconds := self._take_light_run()):
            end = time.thread_time() + _PATIENCE * seconds  # a busy machine slows LLVM as well

            def give_up_if_late() -> None:
                if time.thread_time() > end:
                    raise _TooSlow

            try:
                with watching(give_up_if_late):
                    return self._run(arguments)
            except _TooSlow:
                pass
        self.optimise()
        return self._run(arguments)

    def optimise(self) -> None:
        self._light_runs_left = 0
        if self._light is not None:
            with self._lock:
                if self._light is not None:
                    self._light.optimise()
                    self._light = None

    def _take_light_run(self) -> float:
        """The seconds that optimising would take, or 0 if this run is to have optimised code."""
        with self._lock:
            if self._light is None and self._may_start_lightly():
                self._light = self.runner.native(light=True)
            self._light_runs_left = max(self._light_runs_left - 1, 0)
            return self._light.seconds_to_optimise if self._light else 0

    def _may_start_lightly(self) -> bool:
        is_native = self.runner.engine == "native" and not self.runner.is_distributed
        return is_native and all(
            node.primitive is effects.check
            or (
                node.primitive is foreign.callback and node.attrs["target"].fn in self._host.readers
            )
            for node in self.runner.program.region.walk()
            if node.primitive.effect
        )

    def _run(self, arguments: list[Array]) -> list[Array]:
        """Gives new arrays, which a program that spans devices need not do by itself."""
        results = [on_host(result) for result in self.runner.run(arguments)]
        return [x.copy() for x in results] if self.runner.is_distributed else results
