"""Protobuf's binary form, read just far enough to tell what a file is and how much it holds.

Parsed, a node of two bytes takes a hundred, so the limit on nodes has to be checked before that.
"""

from collections.abc import Iterator
from typing import Any

from anabranch.support import limits

_FIXED_BYTES = {1: 8, 3: 0, 4: 0, 5: 4}  # by wire type; 3 and 4 open and close a group
_VARINT, _DELIMITED = 0, 2
_NODES = ("NodeDef", "FunctionDef")
_HOLD_NODES = ("MetaGraphDef", "GraphDef", "Library", "FunctionDef")
_OTHER_ENTRIES = 1_000_000  # allowed however low the limit on nodes is set


def read_varint(content: bytes, position: int) -> tuple[int, int]:
    """The number that starts here, and the position after it. IndexError if it does not end."""
    if content[position] < 0x80:
        return content[position], position + 1
    value = 0
    for count, byte in enumerate(content[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise IndexError(position)


def entries(content: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The field number of each entry of a message, and where its value starts and stops.

    A number is 0 for an entry that can hold no message. This ends early at a damaged entry.
    """
    while position < end:
        try:
            tag, start = read_varint(content, position)
            wire_type = tag % 8
            if wire_type == _DELIMITED:
                length, start = read_varint(content, start)
                position = start + length
            elif wire_type == _VARINT:
                position = read_varint(content, start)[1]
            else:
                position = start + _FIXED_BYTES[wire_type]
        except LookupError:
            return
        if position <= end:
            yield tag // 8 if wire_type == _DELIMITED else 0, start, position


def limit_nodes(content: bytes, descriptor: Any, where: str) -> None:
    """Refuses a message with too many nodes, in a time that the limit bounds."""
    most = limits.limit("NODES")
    if len(content) <= 2 * most:
        return
    nodes = others = 0
    pending = [(descriptor, 0, len(content))]
    while pending:
        descriptor, start, end = pending.pop()
        inner = {f.number: f.message_type for f in descriptor.fields if f.message_type}
        counted = {number for number, kind in inner.items() if kind.name in _NODES}
        entered = {number for number, kind in inner.items() if kind.name in _HOLD_NODES}
        for number, first, last in entries(content, start, end):
            if number in entered and last > first:
                pending.append((inner[number], first, last))
            if number in counted:
                nodes += 1
            else:
                others += 1
            if nodes > most:
                limits.enforce("NODES", nodes, f"{where} has at least {nodes:,} nodes")
            if others > most and others > _OTHER_ENTRIES:
                limits.enforce("NODES", others, f"{where} has at least {others:,} entries")
