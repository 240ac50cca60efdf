"""The system's calls on each platform. `runtime/system.py` emits them."""

import time
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Platform:
    libraries: tuple[str | None, ...]  # that hold the calls. None is the process itself.
    clock: str  # one that is never set back
    clock_id: int | None  # for `clock_gettime`. Without one, the clock returns milliseconds.
    yield_: str
    sleep: str
    sleep_unit: int  # in microseconds
    huge_page_advice: int | None = None  # for `madvise`
    math_prefix: str = ""
    spellings: tuple[tuple[str, str], ...] = ()  # of standard functions that go by other names


_POSIX = Platform(
    libraries=(None,),
    clock="clock_gettime",
    clock_id=getattr(time, "CLOCK_MONOTONIC", None),
    yield_="sched_yield",
    sleep="usleep",
    sleep_unit=1,
)
_BY_SYSTEM = {
    "linux": replace(_POSIX, clock_id=1, huge_page_advice=14),
    "apple": replace(_POSIX, clock_id=6),
    "nvidia": replace(_POSIX, math_prefix="__nv_"),  # a GPU has only libdevice's functions
    "windows": Platform(
        libraries=("ucrtbase", "kernel32"),
        clock="GetTickCount64",
        clock_id=None,
        yield_="SwitchToThread",
        sleep="Sleep",
        sleep_unit=1000,
        spellings=(("hypotf", "_hypotf"),),
    ),
}


def platform_of(triple: str) -> Platform:
    return next((_BY_SYSTEM[part] for part in triple.split("-") if part in _BY_SYSTEM), _POSIX)
