"""The bodies of recorded branches and loops, whose results must agree in type.

What a body captures becomes an input of its If, Case or While node.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.dataflow.graph import Block, tensor_of
from anabranch.dataflow.nodes import Node, Output, Subgraph
from anabranch.dataflow.recording.calls import add_call
from anabranch.dataflow.references import is_reference
from anabranch.dataflow.variables import snapshot
from anabranch.dataflow.wiring import as_output, common_shape
from anabranch.ir.types import ListType, join
from anabranch.support import tree
from anabranch.tracing.promotion import weak_fits
from anabranch.tracing.recording import recording


class Body(Block):
    def results(self, returned: Any) -> tuple[list[Output], tree.Structure]:
        if hasattr(returned, "control_inputs"):  # an op, such as a check, has no value to return
            returned = None
        leaves, structure = tree.flatten(returned)
        with self.active():
            outputs = [as_output(self, leaf) for leaf in leaves]
            return [value_in(self, output) for output in outputs], structure

    def finish(
        self, name: str, own: list[Output], captured: list[Output], results: list[Output]
    ) -> Subgraph:
        for outer in captured:
            if outer not in self.captures:
                self.captures[outer] = self.parameter(outer, "unused", is_reference(outer))
        params = own + [self.captures[outer] for outer in captured]
        targets = [self.last_in_order] if self.last_in_order and self.has_effects else []
        return Subgraph(name, self.nodes, params, results, targets)


def value_in(block: Block, output: Output) -> Output:
    return block.use(snapshot(tensor_of(output, block))) if is_reference(output) else output


def meet(first: Output, second: Output, problem: str) -> Output:
    """A tensor with the type that both can take."""
    if isinstance(first.dtype, ListType) and isinstance(second.dtype, ListType):
        if (joined := join(first.dtype, second.dtype)) is None:
            raise TypeError(f"{problem}: {first.dtype} against {second.dtype}")
        return Output(first.node, 0, joined, ())
    pairs = (first, second), (second, first)
    adopted = next((b for a, b in pairs if a.weak and weak_fits(a.dtype, b.dtype)), None)
    ranks = {len(x.shape) for x in (first, second) if x.shape is not None}
    if (adopted is None and first.dtype != second.dtype) or len(ranks) > 1:
        shown = [f"{x.dtype} of shape {x.shape}" for x in (first, second)]
        raise TypeError(f"{problem}: {shown[0]} against {shown[1]}")
    met = Output(first.node, 0, (adopted or first).dtype, common_shape([first.shape, second.shape]))
    met.weak = first.weak and second.weak
    return met


def conform(block: Block, output: Output, like: Output) -> Output:
    if output.dtype == like.dtype or isinstance(like.dtype, ListType):
        return output
    with block.active():
        return as_output(block, xp.astype(tensor_of(output, block), like.dtype))


def add_structured(
    block: Block, node: Node, bodies: Sequence[Subgraph], recorded: Sequence[Block]
) -> list[Any]:
    effects_ = any(body.has_effects for body in recorded)
    node.operation = replace(node.operation, has_effects=effects_, writes=effects_)
    node.bodies = tuple(bodies)
    return [tensor_of(output, block) for output in block.add(node).outputs]


def predicate(block: Block, pred: Any) -> Any:
    """A scalar bool. An If node would take any non-empty array as true."""
    output = as_output(block, pred)
    tensor = tensor_of(output, block)
    if output.dtype == bool and output.shape == ():
        return tensor
    checked = add_call(block, control.as_predicate, "predicate", (tensor, "the predicate"), {})
    checked._output.shape = ()
    return checked


def current_block() -> Block:
    assert isinstance(recording.recorder, Block)
    return recording.recorder
