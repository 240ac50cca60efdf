"""If-conversion: inside a map, a branch over a little scalar arithmetic becomes selections.

Lanes would run both sides anyway, and first test whether any of them takes each. An early `return`
or `break` leaves such a branch in a loop. Outside maps, LLVM makes this choice.
"""

from functools import partial

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region
from anabranch.ir.types import PREDICATE, TensorType
from anabranch.passes.rewriting import with_nodes, with_regions
from anabranch.primitives import elementwise as ew

_MOST_NODES = 16


def convert_ifs(region: Region, in_map: bool = False) -> Region:
    nodes: list[Node] = []
    for node in region.nodes:
        if node.regions:
            inside = in_map or node.primitive is regions.map_
            node = with_regions(node, partial(convert_ifs, in_map=inside))
        nodes += _selections(node) if in_map and _is_small_branch(node) else [node]
    return with_nodes(region, nodes)


def _is_small_branch(node: Node) -> bool:
    if node.primitive is not regions.case or len(node.regions) != 2:
        return False
    inner = [each for branch in node.regions for each in branch.nodes]
    types = [value.type for each in (node, *inner) for value in each.outputs]
    return (
        node.inputs[0].type == PREDICATE
        and len(inner) <= _MOST_NODES
        and all(
            each.primitive.elementwise and each.primitive.cost <= 1 and not each.may_fail
            for each in inner
        )
        and all(isinstance(type_, TensorType) and type_.rank == 0 for type_ in types)
    )


def _selections(case: Node) -> list[Node]:
    (pred,), (if_false, if_true) = case.inputs, case.regions
    choices = zip(case.outputs, if_true.results, if_false.results, strict=True)
    selections = [
        Node(ew.select, [pred, *pair], [output], {}, (), case.origin, case.device)
        for output, *pair in choices
    ]
    return [*if_false.nodes, *if_true.nodes, *selections]
