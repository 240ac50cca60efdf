"""Arrays as text, in the two ways that TensorFlow abbreviates them."""

import itertools
from typing import Any

import numpy as np

from anabranch.dataflow.strings import Array
from anabranch.ir.types import is_bool, is_complex

_ESCAPES = {ord(k): f"\\{v}".encode() for k, v in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)}


def both_ends(x: Array, count: int) -> str:
    """As `StringFormat` does: `count` items from each end of each axis, or all if negative."""

    def spell(part: Array) -> str:
        if not part.ndim:
            return f'"{_element(part)}"' if part.dtype == object else _element(part)
        size = len(part)
        shown = [*range(most), None, *range(size - most, size)] if 2 * most < size else range(size)
        gap = " " if part.ndim == 1 else "\n" * (part.ndim - 1) + " " * (x.ndim - part.ndim + 1)
        items = gap.join("..." if at is None else spell(part[at, ...]) for at in shown)
        return f"[{gap * (bool(items) and not most)}{items}]"

    most = _most(x, count)
    if is_complex(x.dtype) or not (most or x.ndim) or (is_bool(x.dtype) and not most):
        return f"[{start(x, count)}]" if x.ndim and is_complex(x.dtype) else start(x, count)
    return spell(x)


def _most(x: Array, count: int) -> int:
    return x.size if count < 0 else min(count, x.size)


def start(x: Array, count: int) -> str:
    """As `Print` does: the first `count` elements, or all if it is negative."""
    left = _most(x, count)
    ending = "..." * (left < x.size)
    if is_complex(x.dtype):
        return " ".join("?" * left) + ending
    if is_bool(x.dtype) and not left:
        return ""

    def spell(part: Array) -> str:
        nonlocal left
        if part.ndim > 1:
            return "".join(f"[{spell(row)}]" for row in itertools.takewhile(lambda _: left, part))
        shown, left = min(left, len(part)), max(left - len(part), 0)
        is_cut = x.ndim > 1 and shown < len(part)
        return " ".join(_element(part[at, ...]) for at in range(shown)) + "..." * is_cut

    return spell(np.atleast_1d(x)) + ending


def _element(x: Array) -> str:
    item: Any = x.item()
    if isinstance(item, bytes):
        plain = (bytes([c]) if 32 <= c != 127 else b"\\%03o" % c for c in item)
        return b"".join(map(_ESCAPES.get, item, plain)).decode(errors="surrogateescape")
    if not isinstance(item, float):
        return str(int(item))
    short, long = (f"{item:.{digits}g}" for digits in ((15, 17) if x.itemsize == 8 else (6, 9)))
    return short if x.dtype.type(short) == x else long
