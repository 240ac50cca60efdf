"""Lists that start blank and get element i in trip i of a loop, as most TensorArrays do.

Inside the loop, element i is known to be unwritten. After it, the elements are the rows of a
stacked output, so reads go there and the list itself is often left unused.

That the write goes to the index may follow only from the first fact, so the loop is replayed on
that assumption, and again without it if it proves false.
"""

from __future__ import annotations

from anabranch.analysis.aliases import Aliases
from anabranch.analysis.queries import maker
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import BOOL, ListType
from anabranch.passes.rewriting import apply, scalar
from anabranch.passes.simplify.indices import Indices
from anabranch.primitives import effects, elementwise, lists
from anabranch.tracing.scopes import unwrap, wrap
from anabranch.tracing.shapes import row


class NotFilledInOrderError(Exception):
    """The assumption about some lists of this loop was false."""


class Fillings:
    def __init__(self, aliases: Aliases, indices: Indices) -> None:
        self._aliases, self._indices = aliases, indices
        self._refuted: set[Value] = set()
        # For a new loop's list: the loop's index, and the length before the loop if it is forward.
        self._filling: dict[Value, tuple[Value, Value | None]] = {}
        # For a list after its loop: the stacked elements, their number and the earlier length.
        self._filled: dict[Value, tuple[Value, Value, Value]] = {}

    def candidates(self, body: Region, initial: list[Value]) -> dict[int, Value]:
        """The blank lists that each trip writes once: their lengths, by carried position."""
        found = {}
        for at, (param, start) in enumerate(zip(body.params[1:], initial, strict=True)):
            if not isinstance(param.type, ListType) or param in self._refuted:
                continue
            write, length = (
                maker(self._aliases[body.results[at]], lists.list_set),
                _blank_length(start),
            )
            if write is None or length is None:
                continue
            written = self._aliases[write.inputs[0]]
            while guard := maker(written, effects.require):
                written = self._aliases[guard.inputs[0]]
            if written is param:
                found[at] = length
        return found

    def assume(self, items: Value, index: Value, length: Value | None) -> None:
        self._filling[items] = index, length

    def confirm(self, param: Value, items: Value, result: Value) -> Value:
        """The element that the trip wrote to `items`, which replaces `param`."""
        write = maker(result, lists.list_set)
        if write is None or write.inputs[1] is not self._filling[items][0]:
            self._refuted.add(param)
            raise NotFilledInOrderError
        return write.inputs[2]

    def record(self, items: Value, stacked: Value, count: Value, length: Value) -> None:
        self._filled[items] = stacked, count, length

    def answer(self, node: Node, inputs: list[Value]) -> Value | None:
        """The result of a read, if it needs no list."""
        if node.primitive not in (lists.list_get, lists.list_has, lists.list_length):
            return None
        items, asked = inputs[0], inputs[-1]
        if items in self._filling:
            index, length = self._filling[items]
            if node.primitive is lists.list_has and asked is index:
                return scalar(False, BOOL)
            if node.primitive is lists.list_length and length is not None:
                return _longer(length, index)
        elif items in self._filled:
            stacked, count, length = self._filled[items]
            if node.primitive is lists.list_length:
                return _longer(length, count)
            if self._indices.is_below(asked, count):
                is_read = node.primitive is lists.list_get
                return unwrap(row(wrap(stacked), wrap(asked))) if is_read else scalar(True, BOOL)
        elif node.primitive is lists.list_length:
            return _blank_length(items)
        return None


def _longer(length: Value, written: Value) -> Value:
    return written if length.constant == 0 else apply(elementwise.maximum, length, written)


def _blank_length(items: Value) -> Value | None:
    """The length of a list that is known to have no element written."""
    resized = maker(items, lists.list_resize)
    if resized is None:
        return unwrap(0) if maker(items, lists.list_empty) else None
    length = resized.inputs[1]
    is_sound = length.constant is not None and length.constant >= 0
    return length if is_sound and maker(resized.inputs[0], lists.list_empty) else None
