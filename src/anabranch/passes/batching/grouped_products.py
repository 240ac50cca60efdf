"""Products with a matrix that each element picks from a shared stack, as in a mixture of experts.

The elements that pick the same matrix are gathered, and multiplied by it together.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import BAD_SLICE
from anabranch.passes.batching import rules
from anabranch.passes.batching.axis import Batch, both, positions_of
from anabranch.primitives import elementwise, indexing
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import filled, sizes
from anabranch.tracing.staging import stage_loop
from anabranch.tracing.tensor import Tensor, to_tensor

if TYPE_CHECKING:
    from anabranch.passes.batching.vectoriser import Vectoriser


def grouped_product(lanes: Vectoriser, node: Node, matrix: Value) -> Tensor:
    batch, (read, *views) = lanes.batch, lanes.divergence.picks[matrix]
    stack, index, *bounds = (lanes.operand(value) for value in read.inputs)
    choices, type_ = sizes(stack.tensor)[0], node.outputs[0].tensor_type
    details = [rules.Operand(to_tensor(number), False) for number in (1, choices)]
    is_outside = (index.tensor < 0) | (index.tensor >= choices)
    rules.fail_where(batch, is_outside, BAD_SLICE, [details[0], index, details[1]])

    def multiply_group(number: Tensor, results: list[Any]) -> list[Any]:
        chosen = positions_of(both(batch.mask, bind(elementwise.equal, index.tensor, number)))
        shared = bind(
            read.primitive, stack.tensor, number, *(b.tensor for b in bounds), **read.attrs
        )
        for view in views:
            shared = bind(view.primitive, shared, *view.inputs[1:], **view.attrs)
        operands = [
            rules.Operand(shared, False)
            if value is matrix
            else rules.Operand(bind(indexing.gather, lanes.full(value), chosen, wrap=False), True)
            for value in node.inputs
        ]
        rows = rules.apply(Batch(sizes(chosen)[0], is_last=False), node, operands)
        return [bind(indexing.scatter, results[0], rows, chosen, mode="set", wrap=False)]

    blank = filled([batch.size, *type_.shape], 0, type_.dtype)
    return stage_loop(choices, [blank], multiply_group)[0]
