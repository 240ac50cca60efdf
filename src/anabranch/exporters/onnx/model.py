"""From a simplified program to an ONNX model.

ONNX has no op that asserts. A check becomes a `Gather` whose index is out of range if the check
fails, which the standard calls an error. Lists become tensors that grow: sequences cannot nest or
have gaps, and fewer runtimes have them.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from anabranch.exporters.onnx.writer import OnnxWriter, names_read, needed_nodes, value_info
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Fault
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import Size
from anabranch.passes.dead_code import remove_dead_code
from anabranch.passes.legalise.buffers import lists_to_growing_buffers
from anabranch.passes.legalise.guards import add_guards
from anabranch.passes.legalise.reports import warn_of
from anabranch.passes.legalise.terms import Term
from anabranch.passes.pipeline import run_passes
from anabranch.primitives import effects
from anabranch.support.errors import UnsupportedError
from anabranch.support.limits import deep_recursion
from anabranch.tracing.cells import Cell
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import bind, unwrap
from anabranch.tracing.staging import trace_program

_LARGEST_FILE = 2**31 - 2**20
_PASSED = Fault("the checks before this")
# The origin of a TensorArray's own checks. Like those of an index, they need no warning.
_ARRAY_OP = re.compile(r"\(TensorArray\w*\)$")


def onnx_bytes(program: Region, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
    if not program.results:
        raise UnsupportedError(f"an ONNX model needs an output, and {name} returns none")
    rewrites = [add_guards, lists_to_growing_buffers, _Chained().program]
    lowered = run_passes(program, [step for each in rewrites for step in (each, remove_dead_code)])
    writer = OnnxWriter([*inputs, *outputs])
    types = [param.tensor_type for param in lowered.params]
    pairs = zip(inputs, types, strict=True)
    params = [Term(writer, label, type_.dtype, type_.known_shape) for label, type_ in pairs]
    with deep_recursion():
        results = writer.region(lowered, params)
    for label, result in zip(outputs, results, strict=True):
        if label not in inputs:
            writer.nodes.append(helper.make_node("Identity", [result.name], [label]))
    nodes = needed_nodes(writer.nodes, outputs)
    read = names_read(nodes)
    initializers = [tensor for tensor in writer.initializers if tensor.name in read]
    if sum(len(tensor.raw_data) for tensor in initializers) > _LARGEST_FILE:
        raise UnsupportedError("an ONNX file holds at most 2 GiB. Pass large weights as arguments.")

    graph = helper.make_graph(nodes, name, *_signature(lowered, inputs, outputs), initializers)
    opsets = [helper.make_opsetid("", writer.opset)]
    version = helper.find_min_ir_version_for(opsets)
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=version, producer_name="anabranch"
    )
    return model.SerializeToString()


def _signature(program: Region, inputs: Sequence[str], outputs: Sequence[str]) -> list[list[Any]]:
    """Unknown sizes that are equal get the same name."""
    names: dict[Size, str] = {}

    def declare(label: str, value: Value) -> Any:
        shape = [
            names.setdefault(size, f"n{len(names)}") if isinstance(size, Size) else size
            for size in value.tensor_type.shape
        ]
        return value_info(label, value.tensor_type.dtype, shape)

    return [
        list(map(declare, inputs, program.params)),
        list(map(declare, outputs, program.results)),
    ]


def warn_of_effects(program: Region) -> None:
    """For the program as it was traced: passes add checks that nobody asked for."""
    checks = [node for node in program.walk() if node.primitive is effects.check]
    warn_of(
        [node for node in checks if not _ARRAY_OP.search(node.origin)],
        "ONNX cannot carry a check as such. Each is written as an index out of range, which stops"
        " ONNX Runtime, but which another runtime may let pass",
    )
    prints = [node for node in program.walk() if node.primitive is effects.print_]
    warn_of(prints, "ONNX cannot carry a print, so the exported model leaves out")


class _Chained(Replay):
    """Only dataflow orders an ONNX graph. So each check passes on a token that results need."""

    def program(self, region: Region) -> Region:
        def run(params: list[Any]) -> list[Any]:
            self.token = Cell(np.True_)
            return [self.after_checks(result) for result in self.region(region, params)]

        return trace_program(run, [param.type for param in region.params]).region

    def after_checks(self, value: Any) -> Any:
        return bind(effects.require, value, self.token.read(), fault=_PASSED)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node.primitive is effects.require:  # the values in its message cannot be shown
            return super().node(node, inputs[:2])
        if node.primitive is effects.check:
            self.token.write(bind(effects.require, self.token.read(), inputs[0], **node.attrs))
        elif node.primitive is not effects.print_:
            return super().node(node, inputs)
        return []

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        """A check may be what keeps a loop from running for ever."""
        if node.attrs.get("tested") and count.constant == UNBOUNDED:
            count = unwrap(self.after_checks(count))
        return super().loop(node, count, initial)
