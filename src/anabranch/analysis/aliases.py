"""Finds the values that only pass another value on, through calls, branches and loops."""

from collections.abc import Sequence

from anabranch.analysis.loops import carried, is_loop
from anabranch.analysis.queries import same_value
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, TensorType


class Aliases:
    """Inner regions are read first, so one walk sees through any depth of nesting."""

    def __init__(self, program: Region, *, through_calls: bool = True) -> None:
        self._through_calls = through_calls
        self._sources: dict[Value, Value] = {}
        self._visit(program)

    def __getitem__(self, value: Value) -> Value:
        """The earliest value that `value` always equals. That may lie inside a call."""
        path = []
        while value in self._sources:
            path.append(value)
            value = self._sources[value]
        self._sources.update(dict.fromkeys(path, value))
        return value

    def __contains__(self, value: Value) -> bool:
        return value in self._sources

    def _visit(self, region: Region) -> None:
        for node in region.nodes:
            is_inlined = node.primitive is regions.call and self._through_calls
            if is_inlined:
                self._sources.update(zip(node.regions[0].params, node.inputs, strict=True))
            for inner in node.regions:
                self._visit(inner)
            if is_inlined:
                self._sources.update(zip(node.outputs, node.regions[0].results, strict=True))
            elif node.primitive is regions.case:
                self._visit_case(node)
            elif is_loop(node):
                self._visit_loop(node)

    def _visit_case(self, node: Node) -> None:
        earlier: dict[tuple[Value, ...], Value] = {}
        for at, output in enumerate(node.outputs):
            column = tuple(self[branch.results[at]] for branch in node.regions)
            # A value that two branches can see comes from outside them.
            is_shared = len(column) > 1 and all(same_value(column[0], other) for other in column)
            if is_shared and _can_stand_for(column[0], output):
                self._sources[output] = column[0]
            elif earlier.setdefault(column, output) is not output:
                self._sources[output] = earlier[column]

    def _visit_loop(self, node: Node) -> None:
        tested = node.attrs.get("tested", False)
        unchanged = [
            (initial, param, output)
            for initial, param, result, output in carried(node)[tested:]
            if self[result] is param or same_value(self[result], self[initial])
            if _can_stand_for(initial, param)
        ]
        # A loop that never ends must not vanish, so some of its results still wait for it.
        is_idle = len(unchanged) == len(node.outputs) - 1
        for initial, param, output in unchanged:
            self._sources[param] = initial
            if not (tested and (is_idle or _is_scalar(output))):
                self._sources[output] = initial


def _is_scalar(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.rank == 0


def keep_list_types(sources: Sequence[Value], values: Sequence[Value]) -> bool:
    return all(map(_can_stand_for, sources, values))


def _can_stand_for(source: Value, value: Value) -> bool:
    """A list with no element type yet cannot be read, even by code that never runs."""
    narrow, wide = source.type, value.type
    while isinstance(narrow, ListType) and isinstance(wide, ListType):
        if narrow.element is None or wide.element is None:
            return wide.element is None
        narrow, wide = narrow.element, wide.element
    return True
