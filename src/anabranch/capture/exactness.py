"""Tells whether a short loop over plain values needs more than 64 bits for its Python integers.

Such a loop is compiled only to save time, so it must give what its unrolled trips would. Whatever
follows from its index and its plain integers alone is worked out here, exactly, for every trip.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import INDEX
from anabranch.primitives import elementwise

_LARGEST_EXPONENT = 4096
# The low 64 bits of these results depend on those of the operands alone.
_WRAPPING: dict[Primitive, Callable[..., int]] = {
    elementwise.add: operator.add,
    elementwise.subtract: operator.sub,
    elementwise.negative: operator.neg,
    elementwise.multiply: operator.mul,
    elementwise.shift_left: lambda x, bits: x << min(max(bits, 0), _LARGEST_EXPONENT),
    elementwise.power: lambda x, y: x ** min(max(y, 0), _LARGEST_EXPONENT),
    elementwise.bitwise_and: operator.and_,
    elementwise.bitwise_or: operator.or_,
    elementwise.bitwise_xor: operator.xor,
}
_EXACT: dict[Primitive, Callable[..., int]] = _WRAPPING | {
    elementwise.floor_divide: lambda x, y: x // (y or 1),
    elementwise.remainder: lambda x, y: x % (y or 1),
    elementwise.shift_right: lambda x, bits: x >> max(bits, 0),
    elementwise.absolute: abs,
    elementwise.minimum: min,
    elementwise.maximum: max,
}
_GROWING = elementwise.multiply, elementwise.shift_left, elementwise.power


def first_overflow(
    body: Sequence[Node], index: Value, trips: int, carried: dict[Value, tuple[int, Value]]
) -> Node | None:
    """The node whose result first fails to fit. `carried` has each integer's start and next."""
    everything = list(Region((), body, ()).walk())
    carried = dict(carried)
    while True:
        known, plain = _follow(everything, {index, *carried})
        if not (lost := [v for v, (_, after) in carried.items() if not _is_in(after, known)]):
            break
        del carried[lost[0]]
    if not any(node.primitive in _GROWING for node in plain):
        return None
    wraps = set(filter(_only_needs_low_bits, plain))
    must_fit = {value for node in everything if node not in wraps for value in node.reads()}
    must_fit.update(after for _, after in carried.values())
    numbers = {value: start for value, (start, _) in carried.items()}

    def number(value: Value) -> Any:
        return numbers[value] if value.constant is None else int(value.constant)

    for trip in range(trips):
        numbers[index] = trip
        for node in plain:
            (output,) = node.outputs
            numbers[output] = _EXACT[node.primitive](*map(number, node.inputs))
            if output in must_fit and not -(2**63) <= numbers[output] < 2**63:
                return node
        numbers.update({value: number(after) for value, (_, after) in carried.items()})
    return None


def _is_in(value: Value, known: set[Value]) -> bool:
    return value in known or (value.constant is not None and value.type == INDEX)


def _follow(nodes: Sequence[Node], known: set[Value]) -> tuple[set[Value], list[Node]]:
    """The values that follow from the `known` ones, and the nodes that give them."""
    plain = []
    for node in nodes:
        if node.primitive in _EXACT and all(_is_in(value, known) for value in node.inputs):
            known.add(node.outputs[0])
            plain.append(node)
    return known, plain


def _only_needs_low_bits(node: Node) -> bool:
    if node.primitive is elementwise.remainder:
        divisor = node.inputs[1].constant
        return divisor is not None and int(divisor).bit_count() == 1
    return node.primitive in _WRAPPING and node.primitive is not elementwise.power
