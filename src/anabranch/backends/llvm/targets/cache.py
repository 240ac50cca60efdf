"""The disk cache of object code, shared by processes.

An entry is a file named by the hash of everything that affects the code, holding a checksum and
the code. Entries appear atomically, and the least recently used go when the folder outgrows its
bound. The cache only saves time, so one that cannot be read or written costs a recompile.
"""

from __future__ import annotations

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy as np

from anabranch.support.files import write_whole

MAX_BYTES = 256 << 20
_SUFFIX = ".code"
_CHECKSUM_BYTES = 32
# Each of these folders is bounded by itself, so that a write lists only a few files.
_SHARDS = 64


def is_on() -> bool:
    return os.environ.get("ANABRANCH_CACHE_DIR") != ""


@cache
def package_version() -> str:
    """Changes whenever a file that turns IR into code does, released or not."""
    package = Path(__file__).parents[3]
    files = sorted(
        f"{folder}/{name}"
        for stage in ("ir", "tracing", "primitives", "arrays", "analysis", "passes", "backends")
        for folder, _, names in os.walk(package / stage)
        for name in names
        if name.endswith(".py")
    )
    return repr([(file, (status := os.stat(file)).st_size, status.st_mtime_ns) for file in files])


def environment() -> str:
    """All that generated text depends on, beside its program and its target.

    The layout of Python's objects differs between builds, such as a free-threaded one.
    """
    return repr((package_version(), sys.version, EXTENSION_SUFFIXES, np.__version__))


def entry_path(*ingredients: str) -> Path | None:
    """Where the code made from `ingredients` belongs, or None if the cache is turned off."""
    folder = os.environ.get("ANABRANCH_CACHE_DIR")
    if folder is None:
        import platformdirs

        folder = platformdirs.user_cache_dir("anabranch", appauthor=False)
    if not folder:
        return None
    key = hashlib.sha256("\0".join(ingredients).encode()).digest()
    return Path(folder, f"{key[0] % _SHARDS:02x}", key.hex() + _SUFFIX)


def read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    code = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(path, code):
        return None
    with suppress(OSError):
        os.utime(path)
    return code


def has_room(size: int) -> bool:
    """Whether an entry of this many bytes would stay."""
    return size <= MAX_BYTES // _SHARDS


def write(path: Path, code: bytes) -> None:
    if not has_room(len(code)):
        return  # it would only push the others out
    with suppress(OSError):
        # The cache holds code that will be run, so other users get no access to it.
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(path, _checksum(path, code) + code)
        _evict(path.parent)


def _checksum(path: Path, code: bytes) -> bytes:
    """Covers the name too, so that an entry under another's name counts as damaged."""
    return hashlib.sha256(path.name.encode() + code).digest()


def _evict(shard: Path) -> None:
    entries = [(path.stat(), path) for path in shard.glob(f"*{_SUFFIX}")]
    entries.sort(key=lambda entry: entry[0].st_mtime_ns, reverse=True)
    total = 0
    for status, path in entries:
        total += status.st_size
        if not has_room(total):
            path.unlink(missing_ok=True)
