"""`profile`: where a compiled function spends its time, by line of the user's source."""

from __future__ import annotations

import linecache
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from anabranch.api.prepared import as_function, prepared_call
from anabranch.api.wrapping import expect_function, name_of
from anabranch.distributed.running import is_distributed
from anabranch.primitives.effects import check
from anabranch.support.errors import UnsupportedError

_LEAST_SECONDS = 0.25
_ROWS = 20


class Line(NamedTuple):
    """For an op of a loaded graph, `file` describes its node and `line` is 0."""

    file: str
    line: int
    seconds: float


@dataclass(frozen=True, repr=False)
class Profile:
    """`seconds` is the time of one call. Its `lines` come slowest first."""

    name: str
    seconds: float
    lines: tuple[Line, ...]

    def __repr__(self) -> str:
        rows = [
            f"{self.name}: {self.seconds * 1e3:.3f} ms a call",
            f"{'ms':>10} {'share':>6}  line",
        ]
        total = sum(line.seconds for line in self.lines)
        shown = [line for line in self.lines if line.seconds][:_ROWS]
        places = [f"{os.path.basename(x.file)}:{x.line}" if x.line else x.file for x in shown]
        for (file, line, seconds), place in zip(shown, places, strict=True):
            text = f"{place:{max(map(len, places))}}  {linecache.getline(file, line).strip()}"
            rows.append(f"{seconds * 1e3:10.3f} {seconds / total:6.1%}  {text}".rstrip())
        return "\n".join(rows if shown else [rows[0], "That is too short to sample."])


def profile(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Samples the native code of `f` on one thread. What `f` writes to is left as it was.

    A short call is repeated, unless it has effects, such as printing or drawing random numbers.
    """
    from anabranch.backends.llvm.executable import Executable
    from anabranch.backends.llvm.runtime.sampling import sampled

    expect_function(f, "profile")
    call = prepared_call(as_function(f), args, kwargs, "ab.profile")
    computation = call.compiled.computation
    region = computation._program.region
    if is_distributed(region):
        raise UnsupportedError("ab.profile takes a function that runs on one CPU device.")
    executable = Executable(
        region,
        lambda: computation._region,
        may_wait=True,
        fastmath=computation._runner.fastmath,
        in_place=call.compiled.in_place,
        profiled=True,
    )
    may_repeat = all(node.primitive is check for node in region.walk() if node.primitive.effect)
    calls, running, end = 0, 0.0, time.perf_counter() + _LEAST_SECONDS
    with sampled() as samples:
        while not calls or (may_repeat and time.perf_counter() < end):
            written = call.compiled.in_place
            arrays = [x.copy() if at in written else x for at, x in enumerate(call.arrays)]
            start = time.perf_counter()
            executable.run(arrays)
            calls, running = calls + 1, running + time.perf_counter() - start
    found: dict[str, float] = {}
    for shares, number in executable.marks.items():
        for origin, share in shares:
            found[origin] = found.get(origin, 0.0) + share * samples.get(number, 0.0)
    scale = running / calls / (sum(found.values()) or 1)
    lines = [_line(origin, seconds * scale) for origin, seconds in found.items()]
    lines.sort(key=lambda line: -line.seconds)
    return Profile(name_of(f), running / calls, tuple(lines))


def _line(origin: str, seconds: float) -> Line:
    file, _, line = origin.rpartition(":")
    return Line(file, int(line), seconds) if line.isdecimal() else Line(origin, 0, seconds)
