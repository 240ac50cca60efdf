"""The bodies of recorded branches and loops, whose results must agree in type.

What a body captures becomes an input of its If, Case or While node.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.dataflow.nodes import Node, Output, Subgraph
from anabranch.dataflow.recording.calls import add_call
from anabranch.dataflow.recording.handles import Recorder, output_of, tensor_of
from anabranch.dataflow.recording.variables import snapshot
from anabranch.dataflow.recording.wiring import as_output, common_shape
from anabranch.dataflow.references import is_reference
from anabranch.ir.types import ListType, join
from anabranch.support import tree
from anabranch.tracing.promotion import weak_fits


class Body(Recorder):
    def __init__(self, parent: Recorder) -> None:
        super().__init__(parent.graph, parent.table, parent.dispatch, parent)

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


def value_in(recorder: Recorder, output: Output) -> Output:
    return recorder.use(snapshot(tensor_of(output, recorder))) if is_reference(output) else output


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


def conform(recorder: Recorder, output: Output, like: Output) -> Output:
    if output.dtype == like.dtype or isinstance(like.dtype, ListType):
        return output
    with recorder.active():
        return as_output(recorder, xp.astype(tensor_of(output, recorder), like.dtype))


def add_structured(
    recorder: Recorder, node: Node, bodies: Sequence[Subgraph], recorded: Sequence[Recorder]
) -> list[Any]:
    effects_ = any(body.has_effects for body in recorded)
    node.operation = replace(node.operation, has_effects=effects_, writes=effects_)
    node.bodies = tuple(bodies)
    return [tensor_of(output, recorder) for output in recorder.add(node).outputs]


def predicate(recorder: Recorder, pred: Any) -> Any:
    """A scalar bool. An If node would take any non-empty array as true."""
    output = as_output(recorder, pred)
    tensor = tensor_of(output, recorder)
    if output.dtype == bool and output.shape == ():
        return tensor
    checked = add_call(recorder, control.as_predicate, "predicate", (tensor, "the predicate"), {})
    output_of(checked).shape = ()
    return checked
