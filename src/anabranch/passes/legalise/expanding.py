"""Replaces each primitive that has an `expansion` by that."""

from collections.abc import Sequence
from typing import Any

from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.legalise.reports import refuse_foreign_calls
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import wrap


def expand(program: Region) -> Region:
    refuse_foreign_calls(program)
    has_any = any(node.primitive.expansion for node in program.walk())
    return _Expander().program(program) if has_any else program


class _Expander(Replay):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if node.primitive.expansion is None:
            return super().node(node, inputs)
        found = node.primitive.expansion(*map(wrap, inputs), **node.attrs)
        return found if node.primitive.multiple_results else [found]
