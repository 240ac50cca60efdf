"""What a loop carries and stacks, what is invariant in it, and how values cross regions."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType

_SHORT_SUM = 256


class Carried(NamedTuple):
    """One variable of a loop: before it, before a trip, after a trip, and after the loop."""

    start: Value
    param: Value
    result: Value
    output: Value


def is_loop(node: Node) -> bool:
    """Whether it repeats its body, as a map does too."""
    return node.primitive is regions.loop or node.primitive is regions.map_


def innermost_loops(region: Region) -> Iterator[Node]:
    """The loops with none inside, apart from those marked as `rare`."""
    for node in region.walk():
        if node.primitive is regions.loop and not node.attrs.get("rare"):
            yield from [] if any(map(is_loop, node.regions[0].walk())) else [node]


def carried(node: Node) -> list[Carried]:
    if not is_loop(node):
        return []
    (body,) = node.regions
    return list(map(Carried, node.inputs[1:], body.params[1:], body.results, node.outputs))


def stacked(node: Node) -> list[tuple[Value, Value]]:
    """Each row that a trip gives, with the output that stacks them."""
    own = len(node.inputs) - 1
    rows = node.regions[0].results[own:] if is_loop(node) else ()
    return list(zip(rows, node.outputs[own:], strict=False))


def region_flows(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each (source, target) along which a value enters, goes round or leaves the node's regions."""
    if not node.regions:
        return
    for start, param, result, output in carried(node):
        yield from ((start, param), (result, param), (param, output))
    yield from stacked(node)
    for region in () if is_loop(node) else node.regions:
        yield from zip(node.inputs, region.params, strict=False)
        yield from zip(region.results, node.outputs, strict=True)


def invariant_nodes(
    nodes: Iterable[Node], varying: Iterable[Value], may_move: Callable[[Node], bool]
) -> list[Node]:
    """Those that `may_move`, and need neither `varying` nor any other that may not."""
    pinned, found = set(varying), []
    for node in nodes:
        if pinned.isdisjoint(node.reads()) and may_move(node):
            found.append(node)
        else:
            pinned.update(node.outputs)
    return found


def is_long_float32_sum(node: Node) -> bool:
    """Whether a map, with the loops inside it, may add so many terms that rounding would show."""
    if node.primitive is not regions.map_:
        return False
    totals = (total.type for total in node.inputs[1:])
    if not any(isinstance(total, TensorType) and total.dtype == "float32" for total in totals):
        return False
    counts = [each.inputs[0].constant for each in (node, *node.regions[0].walk()) if is_loop(each)]
    trips, *inner = (_SHORT_SUM + 1 if count is None else int(count) for count in counts)
    return trips * max([1, *inner]) > _SHORT_SUM
