"""Replaces every list by tensors.

A list becomes its length and some columns, which are buffers with a row for each element. The
first column says which elements are written. A tensor element takes one more, padded to the
largest element, and one for each size that may vary. An element that is itself a list is taken
apart in the same way first. Columns either have a fixed number of rows, which `ListRanges` proves
enough, or grow as they are written.
"""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch import arrays
from anabranch.analysis.intervals import Interval
from anabranch.analysis.uses import all_uses
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import BAD_LIST_INDEX, NEGATIVE_SIZE, UNWRITTEN, Primitive, locate
from anabranch.ir.types import INDEX, PREDICATE, ListType, TensorType
from anabranch.passes.legalise.families import Family, ListRanges
from anabranch.passes.legalise.guards import guard
from anabranch.primitives import effects, indexing, layout, lists
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import bind, standing_for, unwrap, wrap
from anabranch.tracing.shapes import as_size, filled, reshape_to, row, same_size, sizes
from anabranch.tracing.staging import stage_loop
from anabranch.tracing.tensor import Tensor, to_tensor

# A bound above this comes from the range of a dtype, not from the program.
_MOST_ROWS = 2**27


def lists_to_fixed_buffers(program: Region) -> Region:
    ranges = ListRanges(program)
    for family, grower in ranges.growers.items():
        if ranges.capacity(family) > _MOST_ROWS:
            message = (
                "XLA needs a bound on the length of each TensorArray, and on the trips of each"
                " loop that is differentiated in reverse, and this one has none. Give the loop a"
                " constant maximum_iterations, use fori_loop or scan with a constant count, or use"
                " ab.jvp. ONNX and the CPU need no bound."
            )
            raise UnsupportedError(locate(message, grower.origin))
    return _Buffers(ranges, fixed=True).program(program)


def lists_to_growing_buffers(program: Region) -> Region:
    return _Buffers(ListRanges(program), fixed=False).program(program)


class _Buffers(Replay):
    """Regions take and give flat lists of tensors, in which a list has several places."""

    def __init__(self, ranges: ListRanges, fixed: bool) -> None:
        super().__init__()
        self.ranges = ranges
        self.fixed = fixed
        self.parts: dict[Value, list[Value]] = {}

    def program(self, region: Region) -> Region:
        self.seen_whole = _seen_whole(region)
        return super().program(region)

    def part_types(self, element: Family | TensorType | None) -> list[TensorType]:
        if not isinstance(element, Family):
            return [] if element is None else [element]
        family = element.root()
        rows = max(self.ranges.capacity(family), 1) if self.fixed else None
        cells = [PREDICATE]
        for part in self.part_types(family.element):
            cells += [part, *(INDEX for size in part.shape if size is None)]
        return [INDEX, *(TensorType(cell.dtype, (rows, *cell.shape)) for cell in cells)]

    def flat(self, values: Sequence[Value]) -> list[Value]:
        return [part for value in values for part in self.parts.get(value) or [self[value]]]

    def define(self, values: Sequence[Value], flat: Sequence[Any]) -> None:
        remaining = map(unwrap, flat)
        for value in values:
            if isinstance(value.type, ListType):
                types = self.part_types(self.ranges.families[value])
                self.parts[value] = [next(remaining) for _ in types]
            else:
                self.values[value] = next(remaining)

    def region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Value]:
        self.define(region.params, arguments)
        for node in region.nodes:
            with standing_for(node):
                self.define(node.outputs, self.node(node, self.flat(node.inputs)))
        return self.flat(region.results)

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        own, stacks = len(initial), self.padded_stacks(node)

        def body(index: Any, carried: list[Any]) -> list[Any]:
            results = self.region(node.regions[0], [index, *carried[:own]])
            if not stacks:
                return results
            rows = zip(carried[own:], map(wrap, results[own:]), strict=True)
            return [*results[:own], *(write_row(stack, index, item) for stack, item in rows)]

        return stage_loop(count, [*initial, *stacks], body, site=node, **node.attrs)

    def padded_stacks(self, node: Node) -> list[Tensor]:
        """Buffers for the rows of a loop whose count is only bounded, if nobody can tell."""
        stacked, most = node.outputs[len(node.inputs) - 1 :], self.ranges.at(node)[0].high
        is_bounded = self.fixed and node.inputs[0].constant is None and most <= _MOST_ROWS
        types = [output.tensor_type for output in stacked]
        if not is_bounded or self.seen_whole & {*stacked}:
            return []
        if any(None in type_.known_shape[1:] for type_ in types):
            return []
        return [filled([max(most, 1), *type_.shape[1:]], 0, type_.dtype) for type_ in types]

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node.primitive is lists.list_empty:
            types = self.part_types(self.ranges.families[node.outputs[0]])
            return [_blank(type_) for type_ in types]
        if node.regions or not node.inputs or node.inputs[0] not in self.parts:
            return super().node(node, inputs)
        length, *columns = map(wrap, self.parts[node.inputs[0]])
        rest = [wrap(value) for value in inputs[1 + len(columns) :]]
        if (
            node.primitive is effects.require
        ):  # the list is used, but any one of its parts might not be
            bind(effects.check, *rest, **node.attrs)
            return [length, *columns]
        if node.primitive is lists.list_length:
            extent = self.ranges.at(node)[0]
            return [extent.low if extent.low == extent.high else length]
        types = self.part_types(self.ranges.families[node.inputs[0]].element)
        buffer = _Buffer(length, columns, types, self.fixed, *self.ranges.at(node)[:2])
        return _RULES[node.primitive](buffer, *rest)


def _seen_whole(program: Region) -> set[Value]:
    """The values that are used other than by taking slices of them."""
    found = {value for value, uses in all_uses(program).items() if None in uses}
    for node in reversed(list(program.walk())):
        passes_on = node.primitive is effects.require and node.outputs[0] not in found
        found.update(node.inputs[passes_on or node.primitive is indexing.slice_ :])
    return found


def _blank(type_: TensorType) -> Tensor:
    """A growing column starts with one row, so that there is always one to read."""
    shape = [int(axis == 0) if size is None else size for axis, size in enumerate(type_.shape)]
    return filled(shape, 0, type_.dtype)


class _Buffer:
    """One operation on a list. `types` are the parts of an element; `bound` is of the operand."""

    def __init__(
        self,
        length: Tensor,
        columns: list[Tensor],
        types: list[TensorType],
        fixed: bool,
        extent: Interval,
        bound: Interval,
    ) -> None:
        self.length, self.columns, self.types, self.fixed = length, columns, types, fixed
        self.may_be_negative = bound.low < 0
        self.is_inside = bound.low >= 0 and bound.is_less(extent)
        self.may_shrink = bound.low < extent.high

    def resize(self, length: Tensor) -> list[Tensor]:
        if self.may_be_negative:
            length = guard(length, length >= 0, NEGATIVE_SIZE, length)
        written, *others = (self._with_room(column, [length]) for column in self.columns)
        if self.may_shrink:
            written = written & (bind(layout.iota, sizes(written)[0]) < length)
        return [length, written, *others]

    def has(self, index: Tensor) -> list[Tensor]:
        place = self._nearest(index)
        return [row(self.columns[0], place) & (place == index)]

    def clear(self, index: Tensor) -> list[Tensor]:
        place, written = self._nearest(index), self.columns[0]
        stays = row(written, place) & (place != index)
        return [self.length, write_row(written, place, stays), *self.columns[1:]]

    def get(self, index: Tensor) -> list[Tensor]:
        if not self.is_inside:
            inside = (index >= 0) & (index < self.length)
            index = guard(index, inside, BAD_LIST_INDEX, index, self.length)
        columns = iter(self.columns)
        index = guard(index, row(next(columns), index), UNWRITTEN, index)
        parts = []
        for type_ in self.types:
            column = next(columns)
            shape = [row(next(columns), index) if size is None else size for size in type_.shape]
            starts, steps = [index] + [0] * type_.rank, (1,) * column.ndim
            part = bind(indexing.slice_, column, *starts, 1, *shape, steps=steps)
            parts.append(reshape_to(part, shape))
        return parts

    def set(self, index: Tensor, *parts: Tensor) -> list[Tensor]:
        if self.may_be_negative:
            index = guard(index, index >= 0, BAD_LIST_INDEX, index, self.length)
        cells = [to_tensor(True)]
        for part, type_ in zip(parts, self.types, strict=True):
            pairs = zip(sizes(part), type_.shape, strict=True)
            cells += [part, *(to_tensor(size) for size, known in pairs if known is None)]
        columns = []
        for column, cell in zip(self.columns, cells, strict=True):
            columns.append(
                write_row(self._with_room(column, [index + 1, *sizes(cell)]), index, cell)
            )
        return [self.length if self.is_inside else arrays.maximum(self.length, index + 1), *columns]

    def _nearest(self, index: Tensor) -> Tensor:
        if self.is_inside:
            return index
        return arrays.minimum(arrays.maximum(index, 0), sizes(self.columns[0])[0] - 1)

    def _with_room(self, column: Tensor, needed: Sequence[Any]) -> Tensor:
        for axis, size in enumerate(needed):
            shape = list(sizes(column))
            if (axis == 0 and (self.fixed or self.is_inside)) or same_size(size, shape[axis]):
                continue
            shape[axis] = as_size(arrays.maximum(size - shape[axis], 0))
            if not same_size(shape[axis], 0):
                column = bind(layout.concat, column, filled(shape, 0, column.dtype), axis=axis)
        return column


_RULES: dict[Primitive, Callable[..., list[Tensor]]] = {
    lists.list_resize: _Buffer.resize,
    lists.list_has: _Buffer.has,
    lists.list_clear: _Buffer.clear,
    lists.list_get: _Buffer.get,
    lists.list_set: _Buffer.set,
}


def write_row(column: Tensor, index: Tensor, cell: Tensor) -> Tensor:
    update, starts = reshape_to(cell, [1, *sizes(cell)]), [index] + [0] * cell.ndim
    return bind(
        indexing.update_slice, column, update, *starts, steps=(1,) * column.ndim, mode="set"
    )
