"""From a simplified program to StableHLO text.

XLA has fixed sizes, no lists and no way to fail. So failures become explicit, lists and stacked
outputs become buffers, and then the failures are either dropped with a warning, or recorded in a
code and some values that the program returns after its results.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch import arrays
from anabranch.backends.stablehlo.writer import write_module
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import locate
from anabranch.ir.types import TensorType
from anabranch.passes.dead_code import remove_dead_code
from anabranch.passes.legalise.buffers import lists_to_fixed_buffers, write_row
from anabranch.passes.legalise.guards import add_guards
from anabranch.passes.legalise.reports import warn_of
from anabranch.passes.pipeline import run_passes
from anabranch.primitives import effects
from anabranch.support.errors import ExecutionError, UnsupportedError
from anabranch.support.limits import deep_recursion
from anabranch.tracing.cells import Cell
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap, wrap
from anabranch.tracing.shapes import filled
from anabranch.tracing.staging import stage_loop, trace_program
from anabranch.tracing.tensor import Tensor, to_tensor

# After a failure a loop of so few trips just runs on, as XLA does more with a plain counted loop.
_FEW_TRIPS = 4096


def stablehlo_text(
    program: Region, name: str, inputs: Sequence[str], outputs: Sequence[str]
) -> str:
    """A module for a file. Warns of the checks and prints that it leaves out."""
    for param, input_name in zip(program.params, inputs, strict=True):
        if param.tensor_type.count is None:
            raise UnsupportedError(
                f"XLA needs every size when it compiles, and the input {input_name} is"
                f" {param.type}. Give it a fixed shape, or export to ONNX, which allows unknown"
                " sizes."
            )
    guarded = run_passes(program, [add_guards, remove_dead_code])
    plain = run_passes(_with_buffers(guarded), [_Plain().program, remove_dead_code])
    with deep_recursion():
        text = write_module(plain, name, inputs, outputs)
    warn_of(
        [node for node in guarded.walk() if node.primitive in (effects.check, effects.require)],
        "StableHLO cannot carry a check, so where one of these would fail, the exported program"
        " goes on and its results mean nothing",
    )
    prints = [node for node in guarded.walk() if node.primitive is effects.print_]
    warn_of(prints, "StableHLO cannot carry a print, so the exported program leaves out")
    return text


@dataclass(frozen=True)
class Checked:
    """A module whose results are followed, if anything can fail, by a code and some values."""

    text: str
    sites: list[tuple[Node, list[int]]]  # for codes from 1, the node and where its values are

    def error(self, code: int, values: Sequence[Any]) -> ExecutionError:
        node, places = self.sites[code - 1]
        details = tuple(np.asarray(values[place]) for place in places)
        return node.attrs["fault"].error(node.origin, details)


def checked_stablehlo(program: Region) -> Checked:
    """A module to run, which reports the first failure."""
    for node in program.walk():
        if node.primitive is effects.print_:
            message = "an accelerator cannot print. Return the values, and print them on the CPU."
            raise UnsupportedError(locate(message, node.origin))
    buffered = _with_buffers(run_passes(program, [add_guards, remove_dead_code]))
    failures = _FirstFailure()
    plain = run_passes(buffered, [failures.program, remove_dead_code])
    with deep_recursion():
        return Checked(write_module(plain, "region", (), ()), list(failures.sites.values()))


def _with_buffers(program: Region) -> Region:
    program = run_passes(program, [lists_to_fixed_buffers, remove_dead_code])
    for node in program.walk():
        for output in node.outputs:
            if output.tensor_type.count is None:
                message = (
                    f"XLA needs every size when it compiles, and this {node.primitive.name} gives"
                    f" {output.type}, with an unknown size that depends on the data. Keep sizes"
                    " fixed: mask with ab.where, or write into a buffer of the largest size. ONNX"
                    " and the CPU allow unknown sizes."
                )
                raise UnsupportedError(locate(message, node.origin))
    return program


class _Plain(Replay):
    """Leaves loops that go forward and stack nothing, and no check or print."""

    stops_loops = False

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node.primitive is effects.require:
            self.check(node, *map(wrap, inputs[1:]))
            return inputs[:1]
        if node.primitive is effects.check:
            self.check(node, *map(wrap, inputs))
        elif node.primitive is not effects.print_:
            return super().node(node, inputs)
        return []

    def check(self, node: Node, holds: Tensor, *details: Tensor) -> None:
        """What becomes of a check: here, nothing."""

    def may_go_on(self) -> Tensor:
        return to_tensor(True)

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        own, tested = len(initial), bool(node.attrs.get("tested"))
        stacks = [output.tensor_type for output in node.outputs[own:]]
        starts = [*map(wrap, initial), *(filled(type_.shape, 0, type_.dtype) for type_ in stacks)]
        is_short = count.constant is not None and count.constant <= _FEW_TRIPS
        added = int(self.stops_loops and not tested and not is_short)

        def with_test(values: list[Any]) -> list[Any]:
            if tested:
                return [values[0] & self.may_go_on(), *values[1:]]
            return [self.may_go_on()] * added + values

        def body(trip: Tensor, carried: list[Tensor]) -> list[Tensor]:
            index = wrap(count) - 1 - trip if node.attrs.get("reverse") else trip
            carried = carried[added:]
            results = [wrap(v) for v in self.region(node.regions[0], [index, *carried[:own]])]
            rows = zip(carried[own:], results[own:], strict=True)
            return with_test(results[:own] + [write_row(stack, index, row) for stack, row in rows])

        outputs = stage_loop(count, with_test(starts), body, tested=tested or added > 0, site=node)
        return outputs[added:]


class _FirstFailure(_Plain):
    """Keeps the first failure in cells. Checks share the cells for values of the same type."""

    def __init__(self) -> None:
        super().__init__()
        self.sites: dict[Node, tuple[Node, list[int]]] = {}
        self.codes: dict[Node, int] = {}
        self.places: dict[tuple[TensorType, int], int] = {}
        self.cells: list[Cell] = []

    def program(self, region: Region) -> Region:
        guards = effects.check, effects.require
        self.stops_loops = any(node.primitive in guards for node in region.walk())

        def run(params: list[Any]) -> list[Any]:
            self.code = Cell(np.int32(0))
            results = self.region(region, params)
            report = [self.code, *self.cells] if self.sites else []
            return [*results, *(cell.read() for cell in report)]

        return trace_program(run, [param.type for param in region.params]).region

    def may_go_on(self) -> Tensor:
        return self.code.read() == 0

    def check(self, node: Node, holds: Tensor, *details: Tensor) -> None:
        is_first = self.may_go_on() & ~holds
        places = [self.place(unwrap(item).tensor_type, at) for at, item in enumerate(details)]
        self.sites[node] = node, places
        code = self.codes.setdefault(node, len(self.codes) + 1)
        self.code.write(arrays.where(is_first, np.int32(code), self.code.read()))
        for place, detail in zip(places, details, strict=True):
            self.cells[place].write(arrays.where(is_first, detail, self.cells[place].read()))

    def place(self, type_: TensorType, position: int) -> int:
        if (type_, position) not in self.places:
            self.places[type_, position] = len(self.cells)
            zeros = np.zeros([size or 0 for size in type_.known_shape], type_.dtype)
            self.cells.append(Cell(zeros, whole_run=True))
        return self.places[type_, position]
