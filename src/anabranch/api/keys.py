"""What tells one call's static arguments from another's."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np


class Identity:
    """An argument that is told apart by which object it is. It does not keep that alive."""

    def __init__(self, item: Any) -> None:
        self._id = id(item)
        try:
            self.item: Callable[[], Any] = weakref.ref(item)
        except TypeError:
            self.item = lambda: item

    def watch(self, on_death: Callable[[Any], None]) -> Any:
        """An object that, for as long as it is kept, has `on_death` called when the item dies."""
        return weakref.ref(self.item(), on_death) if isinstance(self.item, weakref.ref) else None

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.item() is self.item() is not None


def static_key(value: Any) -> Any:
    """Tells apart values that are equal but trace differently, such as 1, 1.0 and True."""
    kind = type(value)
    if isinstance(value, tuple):
        return kind, tuple(map(static_key, value))
    if isinstance(value, frozenset):
        return kind, frozenset(map(static_key, value))
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        fields = [field.name for field in dataclasses.fields(value) if field.compare]
        parts = [getattr(value, name) for name in fields]
        return value, tuple(static_key(x) for x in parts if type(x).__hash__ is not None)
    return kind, repr(value) if isinstance(value, float | complex | np.inexact) else value
