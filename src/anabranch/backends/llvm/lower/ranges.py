"""The least and greatest value of integers, which proves many bounds checks needless."""

from __future__ import annotations

from anabranch.analysis.intervals import Interval, elementwise_bounds
from anabranch.analysis.queries import is_loop
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import Extent, TensorType, is_exact

Range = tuple[int, int]
_LARGEST_SIZE = 2**60
_KEEP_ELEMENTS = ("require", "reshape", "broadcast", "transpose", "slice", "gather")


class Ranges:
    def __init__(self, program: Region) -> None:
        self._found: dict[Value, Range] = {}
        self._below: dict[Value, Extent] = {}  # values that are valid indices along such an axis
        for node in program.walk():
            name = node.primitive.name
            if is_loop(node):
                self._is_index(node.regions[0].params[0], node.inputs[0])
            elif name == "checked_index":
                self._is_index(node.outputs[0], node.inputs[1])
            elif not node.regions and node.outputs and _is_integer(node.outputs[0]):
                low, high = self._limits(node.outputs[0])
                found = self._infer(node)
                if found is not None and low <= found[0] <= found[1] <= high:  # else it may wrap
                    self._found[node.outputs[0]] = found

    def _is_index(self, index: Value, size: Value) -> None:
        self._found[index] = 0, max(self[size][1] - 1, 0)
        if size.size is not None:
            self._below[index] = size.size

    @staticmethod
    def _limits(value: Value) -> Range:
        widest = Interval.of(value.tensor_type.dtype)
        return widest.low, widest.high

    def __getitem__(self, value: Value) -> Range:
        if value.constant is not None:
            found = Interval.around(value.constant)
            return found.low, found.high
        return self._found.get(value) or self._limits(value)

    def fits(self, start: Value, length: Extent, extent: Extent) -> bool:
        """Whether `length` elements from `start` surely lie within an axis of `extent`."""
        low, high = self[start]
        if isinstance(length, int) and isinstance(extent, int):
            return low >= 0 and high + length <= extent
        if length == extent:
            return low == high == 0
        return length == 1 and self._below.get(start) == extent

    def _infer(self, node: Node) -> Range | None:
        name = node.primitive.name
        if name in ("size", "list_length"):
            return 0, _LARGEST_SIZE if name == "size" else 2**63 - 1
        if name == "arg_reduce":
            size = node.inputs[0].tensor_type.shape[node.attrs["axis"]]
            return 0, max(size - 1, 0) if isinstance(size, int) else _LARGEST_SIZE
        if name == "iota":
            return 0, max(self[node.inputs[0]][1] - 1, 0)
        if name in _KEEP_ELEMENTS:
            return self[node.inputs[0]]
        if not node.primitive.elementwise or not all(map(_is_integer, node.inputs)):
            return None
        operands = [Interval(*self[value]) for value in node.inputs]
        found = elementwise_bounds(name, operands, node.outputs[0].tensor_type.dtype)
        return None if found is None else (found.low, found.high)


def _is_integer(value: Value) -> bool:
    type_ = value.type
    return isinstance(type_, TensorType) and is_exact(type_.dtype)
