"""Computes only the part of a matrix product that is read.

The gradient of `concat([x, h]) @ w` has such a product wherever `x` needs none.
"""

from typing import Any

from anabranch.analysis.uses import use_counts
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import TensorType
from anabranch.passes.rewriting import with_nodes, with_regions
from anabranch.primitives import indexing, reductions
from anabranch.tracing.scopes import unwrap


def narrow_products(region: Region) -> Region:
    nodes = [with_regions(node, narrow_products) if node.regions else node for node in region.nodes]
    products = {
        node.outputs[0]: node
        for node in nodes
        if node.primitive is reductions.matmul and not node.may_fail
    }
    if not products:
        return with_nodes(region, nodes)
    uses = use_counts(nodes, region.results)
    replaced: dict[Node, list[Node]] = {}
    for node in nodes:
        if node.primitive is indexing.slice_ and node.inputs[0] in products:
            (whole, *_), part = node.inputs, node.outputs[0].tensor_type
            if uses[whole] == 1 and part.rank == 2 and not node.may_fail:
                replaced[products[whole]], replaced[node] = _narrowed(products[whole], node), []
    return with_nodes(region, [new for node in nodes for new in replaced.get(node, [node])])


def _narrowed(product: Node, part: Node) -> list[Node]:
    """Nodes that give the slice's output, from some rows and some columns of the operands."""
    nodes, operands = [], list(product.inputs)
    for axis, operand in enumerate(product.inputs):
        shape, size = list(operand.tensor_type.shape), part.outputs[0].tensor_type.shape[axis]
        starts, steps = [unwrap(0)] * 2, [1, 1]
        if size == shape[axis] and part.attrs["steps"][axis] == 1:
            continue
        starts[axis], steps[axis], shape[axis] = (
            part.inputs[1 + axis],
            part.attrs["steps"][axis],
            size,
        )
        operands[axis] = Value(TensorType(operand.tensor_type.dtype, tuple(shape)))
        inputs, attrs = [operand, *starts, *map(unwrap, shape)], {"steps": tuple(steps)}
        nodes.append(_like(product, indexing.slice_, inputs, operands[axis], attrs))
    return [*nodes, _like(product, reductions.matmul, operands, part.outputs[0], {})]


def _like(
    model: Node, primitive: Primitive, inputs: list[Value], output: Value, attrs: dict[str, Any]
) -> Node:
    return Node(primitive, inputs, [output], attrs, (), model.origin, model.device)
