"""With `fastmath`, a product and the sum that reads it become one fused multiply-add.

The choice is made here and never by LLVM, so a value has the same bits wherever it is computed.
Two cases keep their rounding, since users count on terms that cancel: a difference of two products,
and a sum under `exp`, as in `exp(x * s - max(x * s))`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from anabranch.analysis.uses import use_counts
from anabranch.backends.llvm.emit.emitter import Val
from anabranch.backends.llvm.lower.expressions import Apply
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.lower.rules.elementwise import lower_elementwise
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import is_float
from anabranch.primitives import elementwise


def fusable_products(program: Region) -> set[Value]:
    """The products whose one reader is a sum that may take over their work."""
    found: set[Value] = set()
    exponents = {node.inputs[0] for node in program.walk() if node.primitive is elementwise.exp}
    for region in (program, *(region for node in program.walk() for region in node.regions)):
        uses = use_counts(region.nodes, region.results)
        products = {n.outputs[0] for n in region.nodes if n.primitive is elementwise.multiply}
        for node in region.nodes:
            if node.primitive not in (elementwise.add, elementwise.subtract):
                continue
            (total,), terms = node.outputs, [value for value in node.inputs if value in products]
            cancels = total in exponents or (
                len(terms) == 2 and node.primitive is elementwise.subtract
            )
            if is_float(total.tensor_type.dtype) and not cancels:
                found.update([term for term in terms if uses[term] == 1][-1:])
    return found


@rule(elementwise.multiply)
def lower_product(frame: Frame, node: Node) -> Any:
    product = lower_elementwise(frame, node)
    if isinstance(product, Val) and node.outputs[0] in frame.code.unit.fusable:
        frame.code.factors[node.outputs[0]] = [frame[value] for value in node.inputs]
    return product


@rule(elementwise.add, elementwise.subtract)
def lower_sum(frame: Frame, node: Node) -> Any:
    total = lower_elementwise(frame, node)
    for at, value in enumerate(node.inputs):
        if value in frame.code.unit.fusable:
            negated = None if node.primitive is elementwise.add else "product" if at else "term"
            fused = partial(_multiply_add, negated)
            if isinstance(total, Val) and value in frame.code.factors:
                a, b = frame.code.factors[value]
                return fused(a, b, frame[node.inputs[1 - at]])
            if isinstance(total, Apply) and isinstance(product := total.arguments[at], Apply):
                operands = *product.arguments, total.arguments[1 - at]
                return Apply(total.dtype, total.shape, fused, operands)
    return total


def _multiply_add(negated: str | None, a: Val, b: Val, term: Val) -> Val:
    return a.function.fma(
        -a if negated == "product" else a, b, -term if negated == "term" else term
    )
