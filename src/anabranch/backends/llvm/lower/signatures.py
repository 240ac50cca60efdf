"""Recognises a nest whose function has been generated already, as in a model's repeated layers."""

from collections.abc import Hashable
from dataclasses import fields
from functools import cache, partial
from typing import Any

from anabranch.backends.llvm.emit.emitter import Val
from anabranch.backends.llvm.lower.expressions import Expression, Storage, Stride, root_of
from anabranch.backends.llvm.lower.schedules import Job, Nest


@cache
def _names(kind: Any) -> list[str]:
    return [x.name for x in fields(kind) if x.name != "cut_by"]  # a note for the frame


def signature(nest: Nest) -> Hashable:
    """Equal for two nests that are made alike of their own functions' parameters.

    What it does not know how to look into must be the very same object.
    """
    numbers: dict[int, int] = {}

    def describe(item: Any) -> Any:
        if item is None or isinstance(item, int | str):
            return item
        if isinstance(item, Val):
            root, distance = root_of(item)
            return item.type, root.text, distance
        if isinstance(item, tuple | list):
            return tuple(map(describe, item))
        if isinstance(item, Stride):
            return item.key
        if isinstance(item, Nest | Job | Expression | Storage):
            if id(item) in numbers:
                return "again", numbers[id(item)]
            numbers[id(item)] = len(numbers)
            kind: Any = type(item)
            return kind, *[describe(getattr(item, name)) for name in _names(kind)]
        if isinstance(item, partial):
            return partial, describe([item.func, item.args, [*item.keywords.items()]])
        if isinstance(item, float):
            return float, repr(item)  # -0.0 equals 0.0
        return item if isinstance(item, Hashable) else object()

    return describe(nest)
