"""Removes the checks that the ranges of the whole program show to pass, overflow checks included.

The simplifier knows nothing of carried values, nor of the conditions that lead to a branch.
"""

from collections.abc import Sequence
from typing import Any

from anabranch.analysis.ranges import Ranges
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.rewriting import Rewrite
from anabranch.primitives import effects, indexing

_CHECKS = effects.check, effects.require, indexing.checked_index


def remove_proved_checks(program: Region) -> Region:
    checks = [node for node in program.walk() if node.primitive in _CHECKS]
    if not checks or not any(node.regions for node in program.nodes):
        return program
    proved = set(filter(Ranges(program).passes, checks))
    return remove_harmless_dead_code(_Remover(proved).program(program)) if proved else program


class _Remover(Rewrite):
    def __init__(self, proved: set[Node]) -> None:
        super().__init__()
        self.proved = proved

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        return inputs[: len(node.outputs)] if node in self.proved else super().node(node, inputs)
