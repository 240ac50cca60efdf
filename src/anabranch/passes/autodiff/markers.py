"""Nodes that exist only while reverse mode runs, and the replay that takes them out again.

They splice a forward rule into the program so that the backward sweep transposes it: the rule
gets `held` inputs and `seed` tangents, and its results are `joined`. The forward sweep runs the
rule on zero tangents, which is dead code. None of this hides anything from a later derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Primitive, locate
from anabranch.passes.autodiff.journal import Journal
from anabranch.primitives.derivatives import CONSTANT, FIRST, FIRST_TWO, Blank, Linear
from anabranch.primitives.foreign import is_foreign
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import context, unwrap, wrap


class Marker(Primitive):
    """Its outputs have the types of its last inputs; `evaluate` stages what they stand for.

    No engine ever meets one, so it stays out of the registry.
    """

    def __call__(self, *operands: Any, outputs: int = 1, **attrs: Any) -> list[Any]:
        scope = context.scope
        assert scope is not None
        inputs = [scope.use(unwrap(operand)) for operand in operands]
        types = [value.type for value in inputs[len(inputs) - outputs :]]
        return [wrap(value) for value in scope.add_node(self, inputs, types, attrs)]


class Pullback(NamedTuple):
    """A user's pull(residuals, cotangents, blanks) gives each operand's cotangent or None."""

    pull: Callable[[list[Any], list[Any], list[Any]], Sequence[Any]]
    operands: slice
    residuals: slice


def _marker(
    name: str, derivative: Any, stands_for: Callable[[Any], Any] = lambda x: x, **traits: Any
) -> Marker:
    return Marker(
        name, lambda *inputs, **attrs: inputs[-1].type, stands_for, None, derivative, **traits
    )


held = _marker("held", CONSTANT, moves=FIRST)
seed = _marker("seed", Linear(lambda d, x: [d]), lambda x: Blank.like(x).zeros())
joined = _marker("joined", Linear(lambda d, tangent, out: [d, d], FIRST_TWO))
# pulled(*operands, *residuals, *results; rule)
pulled = _marker("pulled", lambda attrs: attrs["rule"])


class KeepingMarkers(Replay):
    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if isinstance(node.primitive, Marker):
            return node.primitive(*inputs, outputs=len(node.outputs), **node.attrs)
        return super().node(node, inputs)


def can_rerun(region: Region) -> bool:
    """False if it reads the result of an effect, which only its first run may have."""
    return not region.has_effects or not any(
        n.primitive.effect and n.outputs for n in region.walk()
    )


class Rerun(Replay):
    """Replays without markers. If `quiet`, the code has run before, so its effects are left out.

    What effects give is then read from `journal`, which that first run wrote.
    """

    def __init__(self, quiet: bool, journal: Journal | None = None) -> None:
        super().__init__()
        self.quiet = quiet
        self.journal = journal

    def node(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if isinstance(node.primitive, Marker):
            shown = inputs[len(inputs) - len(node.outputs) :]
            return [node.primitive.evaluate(wrap(value)) for value in shown]
        if self.journal and node.primitive.effect and node.outputs and is_foreign(node):
            if self.quiet:
                return self.journal.read(node)
            self.journal.write(node, outputs := super().node(node, inputs))
            return outputs
        if not (self.quiet and node.primitive.effect):
            return super().node(node, inputs)
        if node.outputs:
            message = (
                f"this derivative would have to run {node.attrs.get('target', node.primitive)}"
                " again. Move it out of what is differentiated, and pass its result in."
            )
            raise UnsupportedError(locate(message, node.origin))
        return []
