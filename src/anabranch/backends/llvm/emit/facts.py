"""What has been computed or checked on every path to the end of a function's code so far."""

from collections.abc import Hashable
from typing import Any


class Facts:
    """What is noted inside `with facts`, as in a branch or a loop, is forgotten after it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._noted: list[list[Hashable]] = [[]]  # the keys, for each level of nesting

    def __enter__(self) -> None:
        self._noted.append([])

    def __exit__(self, *error: object) -> None:
        for key in self._noted.pop():
            self._values.pop(key, None)

    def get(self, key: Hashable) -> Any:
        return self._values.get(key)

    def note(self, key: Hashable, value: Any = True) -> Any:
        self._values[key] = value
        self._noted[-1].append(key)
        return value

    def forget(self) -> None:
        self._values.clear()
