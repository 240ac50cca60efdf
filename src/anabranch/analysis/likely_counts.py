"""Finds the integer arguments that are likely to keep their values, and worth knowing.

Those are a dimension or a degree that keeps inner loops short, and the size of an array argument.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from anabranch.analysis.cost import is_over_elements
from anabranch.analysis.loops import is_loop
from anabranch.analysis.typical import Typical
from anabranch.ir.graph import Region, Value
from anabranch.ir.types import INDEX

_SHORT, _GHOST_CELLS = 32, 2
_LARGEST_PROGRAM = 800  # nodes: it will be compiled twice


def likely_counts(program: Region, values: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
    """Those of the parameters' `values` without which some count or size would not be settled."""
    shapes = (getattr(param.type, "shape", ()) for param in program.params)
    sizes = {size for shape in shapes for size in shape if isinstance(size, int)}
    matching = {at for at, n in values.items() if any(abs(n - s) <= _GHOST_CELLS for s in sizes)}
    values = {at: n for at, n in values.items() if n > 0 and (n <= _SHORT or at in matching)}
    nodes = list(program.walk()) if values else []
    if len(nodes) > _LARGEST_PROGRAM or not any(map(is_loop, nodes)):
        return ()
    counts = {count for count in _counts(program, in_loop=False) if count.type == INDEX}

    def settled(left_out: int | None) -> set[Value]:
        known = {program.params[at]: value for at, value in values.items() if at != left_out}
        typical = Typical(program, known)
        return {count for count in counts if _is_settled(typical(count))}

    with_all = settled(None)
    return tuple((at, value) for at, value in values.items() if with_all - settled(at))


def _is_settled(samples: Any) -> bool:
    return bool((samples == samples[0]).all() or (abs(samples) <= _SHORT + 1).all())


def _counts(region: Region, in_loop: bool) -> Iterator[Value]:
    for node in region.nodes:
        if not node.regions:
            yield from node.inputs[node.first_size :]
        elif in_loop and is_loop(node) and is_over_elements(node, 0):
            yield node.inputs[0]
        for inner in node.regions:
            yield from _counts(inner, in_loop or is_loop(node))
