"""Replaces each composite by its calls of libraries, or by code that needs none."""

from collections.abc import Sequence
from typing import Any

from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.dead_code import remove_harmless_dead_code
from anabranch.passes.optimise.hoisting import hoist_invariants
from anabranch.primitives.composite import composite
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import wrap


def call_libraries(program: Region) -> Region:
    """A factorisation that is the same in every trip leaves its loop first, while it still can."""
    return _Opener("stage").changed(hoist_invariants(program)) if _has_any(program) else program


def avoid_libraries(program: Region) -> Region:
    """All its composites must be portable."""
    return _Opener("inline").changed(program) if _has_any(program) else program


def _has_any(program: Region) -> bool:
    return any(node.primitive is composite for node in program.walk())


class _Opener(Replay):
    def __init__(self, method: str) -> None:
        super().__init__()
        self.method = method

    def changed(self, program: Region) -> Region:
        return remove_harmless_dead_code(self.program(program))

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node.primitive is not composite:
            return super().node(node, inputs)
        return getattr(node.attrs["target"], self.method)(*map(wrap, inputs))
