"""The regions that the backward sweep mirrors, each with what is saved in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value

Tape = tuple[Value, ...]  # the values that one element holds


@dataclass(eq=False)
class MirroredRegion:
    """A region that the backward sweep mirrors: the whole, an active loop's body or a branch."""

    region: Region
    node: Node | None = None
    parent: MirroredRegion | None = None
    in_loop: bool = False
    children: list[MirroredRegion] = field(default_factory=list)
    needs: dict[Value, None] = field(default_factory=dict)
    imports: list[Value] = field(default_factory=list)  # what it needs from the regions around it
    exported: list[Value] = field(default_factory=list)
    tapes: list[Tape] = field(default_factory=list)
    # The exported values that get no further than this loop, each with what stands for its stack.
    stacks: dict[Value, Value] = field(default_factory=dict)
    # Its own and those of the regions inside it:
    all_exported: list[Value] = field(default_factory=list)
    all_tapes: list[Tape] = field(default_factory=list)
    all_taping: list[MirroredRegion] = field(default_factory=list)

    @property
    def is_loop(self) -> bool:
        return self.node is not None and self.node.primitive is regions.loop

    def within(self, outer: MirroredRegion | None) -> Iterator[tuple[MirroredRegion, Node]]:
        """It and the regions around it that lie inside `outer`, each with its node."""
        mirror: MirroredRegion | None = self
        while mirror is not None and mirror is not outer and mirror.node is not None:
            yield mirror, mirror.node
            mirror = mirror.parent

    def all_saved(self) -> list[Value]:
        own = [*self.exported, *(value for tape in self.tapes for value in tape)]
        return own + [value for child in self.children for value in child.all_saved()]
