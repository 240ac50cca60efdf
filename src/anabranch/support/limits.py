"""Bounds on what is accepted, so that a hostile file gets a refusal and not the whole machine."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from anabranch.support.errors import UnsupportedError
from anabranch.support.locks import new_lock

_DEFAULTS = {
    "FILE_BYTES": 2**31,
    "CONSTANT_BYTES": 2**32,
    "STRING_BYTES": 2**31,
    "NODES": 2_000_000,
    "NESTING": 2_000,
    "RECURSION": 2_000_000,
}
_FRAMES_PER_LEVEL = 40


def limit(name: str) -> int:
    """The limit in force: the environment's ANABRANCH_MAX_<name>, or the default."""
    text = os.environ.get(f"ANABRANCH_MAX_{name}")
    if text and not text.isdecimal():
        raise ValueError(f"ANABRANCH_MAX_{name} must be a whole number, not {text!r}")
    return int(text) if text else _DEFAULTS[name]


def enforce(name: str, amount: int, what: str) -> None:
    """Refuses `amount` past the limit. `what` states the amount in the user's terms."""
    if amount > limit(name):
        raise UnsupportedError(
            f"{what}, past the limit of {limit(name):,}. Set ANABRANCH_MAX_{name} to raise it."
        )


_lock = new_lock()
_saved_limits: list[int] = []


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Lets a pass recurse once for each level of nesting, up to the nesting limit."""
    needed = limit("NESTING") * _FRAMES_PER_LEVEL
    with _lock:
        _saved_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(needed, _saved_limits[-1]))
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_saved_limits.pop())
