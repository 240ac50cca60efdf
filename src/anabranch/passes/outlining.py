"""Cuts long and deeply nested regions into calls, as LLVM's time grows faster than a function.

In a huge program, the calls outside every loop are marked `cold`: they run once, so they are not
worth optimising.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from anabranch.analysis.cost import code_size
from anabranch.analysis.loops import is_loop
from anabranch.analysis.uses import last_reads
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.combining import combine_early
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_call

_FUNCTION_WEIGHT = 2000
_FUNCTION_DEPTH = 12
_HUGE_WEIGHT = 20_000
_LIGHT_BRANCH = 12


def outline(program: Region) -> Region:
    outliner = _Outliner(program)
    if (
        outliner.weights[program] <= _FUNCTION_WEIGHT
        and outliner.depths[program] <= _FUNCTION_DEPTH
    ):
        return program
    combined = combine_early(program)
    return (outliner if combined is program else _Outliner(combined)).program(combined)


class _Outliner(Replay):
    def __init__(self, program: Region) -> None:
        super().__init__()
        self.weights: dict[Region, int] = {}
        self.depths: dict[Region, int] = {}
        self.wide_branches: set[Region] = set()
        for node in reversed(list(program.walk())):
            for region in node.regions:
                self.measure(region)
            if len(node.regions) > 1 and self.weight(node) > _FUNCTION_WEIGHT:
                self.wide_branches.update(node.regions)
        self.measure(program)
        self.is_huge = self.weights[program] > _HUGE_WEIGHT
        self.depth = self.loops = 0

    def measure(self, region: Region) -> None:
        self.weights[region] = sum(map(self.weight, region.nodes))
        inner = [self.depths[each] + 1 for node in region.nodes for each in node.regions]
        self.depths[region] = max(inner, default=0)

    def weight(self, node: Node) -> int:
        return code_size(node) + sum(self.weights[region] for region in node.regions)

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        self.loops += is_loop(node)
        outputs = super().node(node, inputs)
        self.loops -= is_loop(node)
        return outputs

    def region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Value]:
        weight, outer_depth = self.weights[region], self.depth
        is_deep = outer_depth >= _FUNCTION_DEPTH
        is_wide = region in self.wide_branches and weight > _LIGHT_BRANCH
        self.depth = 1 if is_deep else outer_depth + 1
        super().region(Region(region.params, (), ()), arguments)
        if weight <= _FUNCTION_WEIGHT and not is_deep and not is_wide:
            self.nodes(region.nodes)
        else:
            last = last_reads(region.nodes, region.results)
            for start, stop in self.runs(region.nodes):
                run = region.nodes[start:stop]
                if len(run) == 1 and self.weight(run[0]) > _FUNCTION_WEIGHT and not is_deep:
                    self.nodes(run)  # its own regions will be cut
                else:
                    self.as_call(run, [v for n in run for v in n.outputs if last.get(v, 0) >= stop])
        self.depth = outer_depth
        return [self[result] for result in region.results]

    def runs(self, nodes: Sequence[Node]) -> Iterator[tuple[int, int]]:
        start = weight = 0
        for at, node in enumerate(nodes):
            if weight and weight + self.weight(node) > _FUNCTION_WEIGHT // 2:
                yield start, at
                start, weight = at, 0
            weight += self.weight(node)
        if nodes:
            yield start, len(nodes)

    def as_call(self, nodes: Sequence[Node], escaping: Sequence[Value]) -> None:
        def body(_: list[Any]) -> list[Value]:
            self.nodes(nodes)
            return [self[value] for value in escaping]

        runs_once = not self.loops and not any(node.regions for node in nodes)
        outputs = stage_call([], body, cold=self.is_huge and runs_once)
        self.values.update(zip(escaping, map(unwrap, outputs), strict=True))
