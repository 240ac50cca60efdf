"""Runs a program that uses accelerators as a sequence of steps.

A step is a run of top-level nodes on one accelerator, a map that is a kernel of its own, a run of
nodes on the CPUs, or a switch whose branches are such programs. A launch is a Python call, so a
loop cannot be split between the two. XLA's results stay on the accelerator until the CPU reads
them, also after the program ends.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.arrays.devices import Device
from anabranch.backends.llvm.gpu.elements import suits_a_kernel
from anabranch.backends.llvm.options import Options
from anabranch.backends.stablehlo.runtime import compile_for
from anabranch.distributed import ranks
from anabranch.distributed.layout import in_rounds
from anabranch.distributed.partitioned import Partitioned
from anabranch.distributed.placement import accelerator, kernel_driver
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import locate
from anabranch.ir.types import ListType
from anabranch.passes.rewriting import Rewrite
from anabranch.primitives import communication, effects, foreign
from anabranch.support.errors import UnsupportedError

Step = Callable[[Sequence[Any]], Sequence[Any]]
Side = Device | str

_HOST, _SWITCH = "host", "switch"


class Accelerated:
    def __init__(self, program: Region) -> None:
        self._program = program
        for node in program.walk():
            if node.primitive is foreign.callback and node.attrs["target"].lends:
                message = (
                    f"what {node.attrs['target']} makes would not last while an accelerator runs."
                    " Make it outside the function, and pass it in."
                )
                raise UnsupportedError(locate(message, node.origin))
        meets = {node for node in program.nodes if _holds_collective(node)}
        nodes = in_rounds(program.nodes, meets, _devices_in)
        sides = _sides(nodes)
        last_reads = {value: at for at, node in enumerate(nodes) for value in node.reads()}
        last_reads |= dict.fromkeys(program.results, len(nodes))
        self._steps: list[tuple[Region, Step, list[Value]]] = []
        alone = [
            side == _SWITCH or _is_kernel(node, side)
            for node, side in zip(nodes, sides, strict=True)
        ]
        steps = [(side, at if alone[at] else None) for at, side in enumerate(sides)]
        for (side, _), run in itertools.groupby(range(len(nodes)), steps.__getitem__):
            members = list(run)
            own, end = [nodes[at] for at in members], members[-1]
            results = [v for node in own for v in node.outputs if last_reads.get(v, 0) > end]
            region = _closed(Region((), own, results))
            spent = [value for value in region.params if last_reads[value] <= end]
            self._steps.append((region, _step(region, side), spent))

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(self._program.params, arguments, strict=True))
        for region, step, spent in self._steps:
            results = step([values[param] for param in region.params])
            values.update(zip(region.results, results, strict=True))
            for value in spent:
                del values[value]
        return [values.get(result, result.constant) for result in self._program.results]

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """A result on the host is copied, as it may be an argument. The others stay put."""
        return [np.array(r, order="C") if isinstance(r, np.ndarray) else r for r in self(arrays)]

    def llvm_ir(self) -> str:
        raise UnsupportedError("XLA compiles what is on an accelerator. See .stablehlo().")

    assembly = llvm_ir


def _closed(region: Region) -> Region:
    return Region(region.captures, region.nodes, region.results)


def _step(region: Region, side: Side) -> Step:
    if isinstance(side, Device):
        if side.task is not None and ranks.size() > 1:
            raise UnsupportedError(
                f"{side} is an accelerator of one task, and values do not travel between ranks'"
                f" accelerators. Write /{side.kind}:{side.number}, which is each rank's own, and"
                " use collectives."
            )
        if _is_kernel(region.nodes[0], side):
            return _kernel_step(region, side)
        return compile_for(region, accelerator(side.kind, side.number))
    if side == _HOST:
        parts = Partitioned(Rewrite().program(region), "native")
        return lambda arguments: parts.run([np.asarray(item) for item in arguments])
    (node,) = region.nodes
    kept = [node.outputs.index(result) for result in region.results]
    branches = [
        Accelerated(Region(region.params, branch.nodes, [branch.results[at] for at in kept]))
        for branch in node.regions
    ]

    def switch(arguments: Sequence[Any]) -> Sequence[Any]:
        values = dict(zip(region.params, arguments, strict=True))
        index = int(values.get(node.inputs[0], node.inputs[0].constant))
        return branches[index if 0 <= index < len(branches) else -1](arguments)

    return switch


def _is_kernel(node: Node, side: Side) -> bool:
    if not isinstance(side, Device) or not suits_a_kernel(node):
        return False
    return kernel_driver(side.kind, side.number) is not None


def _kernel_step(region: Region, device: Device) -> Step:
    from anabranch.backends.llvm.gpu.launcher import MapKernel

    (node,) = region.nodes
    kernel = MapKernel(node, kernel_driver(device.kind, device.number), Options())

    def launch(arguments: Sequence[Any]) -> Sequence[Any]:
        values = dict(zip(region.params, arguments, strict=True))
        outputs = kernel([values.get(value, value.constant) for value in node.reads()])
        return [outputs[node.outputs.index(result)] for result in region.results]

    return launch


def _side_of(device: Device | None) -> Side:
    return _HOST if device is None or device.kind == "cpu" else device


def _inside(node: Node) -> list[Node]:
    return [inner for region in node.regions for inner in region.walk()]


def _holds_collective(node: Node) -> bool:
    return any(each.primitive is communication.collective for each in (node, *_inside(node)))


def _devices_in(node: Node) -> set[Device]:
    return {(each.device or Device())._replace(strict=False) for each in _inside(node) or [node]}


def _sides(nodes: Sequence[Node]) -> list[Side]:
    sides: list[Side] = []
    made_on_host: dict[Value, int] = {}
    for at, node in enumerate(nodes):
        found = set(map(_side_of, _devices_in(node)))
        has_lists = any(isinstance(v.type, ListType) for v in (*node.reads(), *node.outputs))
        if node.primitive in (communication.collective, effects.print_) or foreign.is_foreign(node):
            sides.append(_HOST)
        elif len(found) == 1:
            sides += found
        elif node.primitive is regions.case and not has_lists:
            sides.append(_SWITCH)
        else:
            _fall_back(node, "a loop, or a branch with a TensorArray, is split between devices")
            sides.append(_HOST)
        first = min((made_on_host.get(value, at + 1) for value in node.reads()), default=at + 1)
        for between in range(first, at + 1):
            if sides[between] != _HOST:
                cause = "a TensorArray or a gradient's tape is in use on the CPU"
                _fall_back(nodes[between], cause)
                sides[between] = _HOST
        if sides[at] == _HOST:
            made_on_host.update((v, at) for v in node.outputs if isinstance(v.type, ListType))
    return sides


def _fall_back(node: Node, cause: str) -> None:
    placed = [n.device for n in (node, *_inside(node)) if _side_of(n.device) != _HOST]
    problem = f"this cannot run on {placed[0]}, since {cause}. Place all of it there"
    if any(device.strict for device in placed):
        raise UnsupportedError(locate(f"{problem}.", node.origin))
    warnings.warn(locate(f"{problem}; for now it runs on the CPU.", node.origin), stacklevel=2)
