"""Keeps what callbacks and random draws gave, for a pullback that runs the function again later."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from anabranch.arrays.callbacks import stage_callback
from anabranch.ir.graph import Node
from anabranch.ir.primitive import Fault
from anabranch.primitives import foreign
from anabranch.primitives.external import object_of
from anabranch.tracing.scopes import wrap
from anabranch.tracing.tensor import Tensor

_OTHER_PATH = Fault("the pullback took another path than the function did")


class Journal:
    """One run writes it. Any number of later runs, on any threads, each read it from the start."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, Sequence[Any]]] = []
        self._is_written = False
        self._loans: list[Any] = []
        self._reading = threading.local()

    def write(self, node: Node, outputs: Sequence[Any]) -> None:
        self._is_written = True
        lends = node.primitive is foreign.callback and node.attrs["target"].lends
        stage_callback(partial(self._append, node.origin, lends), list(map(wrap, outputs)), [])

    def read(self, node: Node) -> list[Tensor]:
        types = [output.tensor_type for output in node.outputs]
        return stage_callback(partial(self._next, node.origin), [], types, "the pullback")

    def rewind(self) -> None:
        """Comes first in a program that reads. An empty journal adds nothing to it."""
        if self._is_written:
            stage_callback(self._start, [], [])

    def _start(self) -> None:
        self._reading.entries = iter(self._entries)

    def _append(self, origin: str, lends: bool, *arrays: Any) -> None:
        self._entries.append((origin, arrays))
        if lends:
            self._loans.append(object_of(int(arrays[0])))

    def _next(self, origin: str) -> Sequence[Any]:
        written_at, arrays = next(self._reading.entries, (None, ()))
        if written_at != origin:
            raise _OTHER_PATH()
        return arrays
