"""Finds the integer arguments, such as a dimension or a degree, that keep inner loops short."""

from collections.abc import Iterator, Mapping

from anabranch.analysis.cost import is_over_elements
from anabranch.analysis.loops import is_loop
from anabranch.analysis.typical import Typical
from anabranch.ir.graph import Region, Value
from anabranch.ir.types import INDEX

_SHORT = 32
_LARGEST_PROGRAM = 800  # nodes: it will be compiled twice


def short_counts(program: Region, values: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
    """Those of the parameters' `values` without which some count or size would not be short."""
    values = {at: value for at, value in values.items() if 0 < value <= _SHORT}
    nodes = list(program.walk()) if values else []
    if len(nodes) > _LARGEST_PROGRAM or not any(map(is_loop, nodes)):
        return ()
    counts = {count for count in _counts(program, in_loop=False) if count.type == INDEX}

    def short(left_out: int | None) -> set[Value]:
        known = {program.params[at]: value for at, value in values.items() if at != left_out}
        typical = Typical(program, known)
        return {count for count in counts if (abs(typical(count)) <= _SHORT + 1).all()}

    with_all = short(None)
    return tuple((at, value) for at, value in values.items() if with_all - short(at))


def _counts(region: Region, in_loop: bool) -> Iterator[Value]:
    for node in region.nodes:
        if not node.regions:
            yield from node.inputs[node.first_size :]
        elif in_loop and is_loop(node) and is_over_elements(node, 0):
            yield node.inputs[0]
        for inner in node.regions:
            yield from _counts(inner, in_loop or is_loop(node))
