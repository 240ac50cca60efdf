"""The attribute `rule` of a call: a derivative that the user wrote, over flat lists of operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.ir.graph import Node
from anabranch.ir.primitive import locate
from anabranch.passes.autodiff.activity import Activity

Operands = Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False)
class CustomRule:
    """One of `jvp` and `forward` is given.

    jvp(inputs, tangents) -> (results, tangents)
    forward(inputs) -> (results, residuals, pull), with `pull` as in `markers.Pullback`
    """

    name: str
    jvp: Callable[[Operands, Operands], tuple[Operands, Operands]] | None = None
    forward: Callable[[Operands], tuple[Operands, Operands, Any]] | None = None

    def __repr__(self) -> str:
        return self.name


def rule_of(node: Node, activity: Activity) -> CustomRule:
    rule = node.attrs["rule"]
    if activity.captures(node):
        message = (
            f"{rule} has a custom derivative, but also reads a value that is being differentiated"
            " from the code around it. Pass that value as an argument."
        )
        raise TypeError(locate(message, node.origin))
    return rule
