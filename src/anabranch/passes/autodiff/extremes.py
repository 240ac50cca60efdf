"""The sparse derivative of a maximum or a minimum of broadcast arithmetic, as in k-means.

Only the element that wins has a derivative. So its position is found first, and the arithmetic is
done again for the winners alone, from operands gathered there. Reverse mode then goes back through
that, and not through every candidate. Winners that tie share the derivative, which takes the
whole computation after all: that is a second branch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anabranch.analysis.queries import shape_of
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import INT64
from anabranch.passes.autodiff import markers
from anabranch.passes.rewriting import apply
from anabranch.primitives import elementwise as ew
from anabranch.primitives import indexing, layout, reductions
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import unwrap
from anabranch.tracing.staging import stage_call, stage_case

_FEWEST_CANDIDATES, _FEWEST_ELEMENTS = 16, 1 << 14
_MOST_NODES = 32


def sparse_extreme(node: Node, x: Value) -> Sequence[Any] | None:
    """What stands for the reduction `node` of `x`, if it is of this kind."""
    if node.primitive is not reductions.reduce or node.attrs["kind"] not in ("min", "max"):
        return None
    (axis, *others), kind, shape = node.attrs["axes"], node.attrs["kind"], shape_of(x)
    if others or not x.tensor_type.count or shape[axis] < _FEWEST_CANDIDATES:
        return None
    tree = _Tree(x)
    sizes = [each.outputs[0].tensor_type.count or 0 for each in tree.nodes]
    largest = max((leaf.tensor_type.count or 0 for leaf in tree.leaves), default=0)
    if max(sizes, default=0) < max(_FEWEST_ELEMENTS, _FEWEST_CANDIDATES * largest):
        return None
    fixed, kept = unwrap(markers.held(x)[0]), [1 if a == axis else n for a, n in enumerate(shape)]
    best = apply(reductions.reduce, fixed, **node.attrs)
    index = apply(reductions.arg_reduce, fixed, axis=axis, kind=kind)
    wins = apply(
        ew.equal, fixed, apply(layout.broadcast, apply(layout.reshape, best, *kept), *shape)
    )
    winners = apply(
        reductions.reduce, apply(ew.convert, wins, dtype=INT64), axes=(axis,), kind="sum"
    )
    is_alone = apply(ew.equal, winners, 1)
    are_alone = apply(reductions.reduce, is_alone, axes=tuple(range(len(shape) - 1)), kind="min")

    def whole(leaves: list[Any]) -> list[Value]:
        again = Replay()
        again.values.update(zip(tree.leaves, map(unwrap, leaves), strict=True))
        again.nodes(list(tree.nodes))
        # A reduction over two axes is left as it is when this is differentiated in turn.
        padded = apply(layout.reshape, again[x], *shape, 1)
        return [apply(reductions.reduce, padded, axes=(axis, len(shape)), kind=kind)]

    def of_winners() -> list[Value]:
        picked = tree.picked(x, axis, apply(layout.reshape, index, *kept))
        return [apply(layout.reshape, picked, *shape_of(best))]

    def of_all() -> Sequence[Any]:
        return stage_call(list(tree.leaves), whole, checkpoint="segment")

    return markers.joined(*stage_case(are_alone, [of_all, of_winners]), best)


class _Tree:
    """The elementwise ops, broadcasts and sums that a value comes from, operands first."""

    def __init__(self, root: Value) -> None:
        self.nodes: dict[Node, None] = {}
        self.leaves: dict[Value, None] = {}
        self._picked: dict[tuple[Value, int, Value], Value] = {}
        self._room = _MOST_NODES
        self._visit(root)

    def _visit(self, value: Value) -> None:
        node = value.node
        if node in self.nodes or value in self.leaves or value.constant is not None:
            return
        if node and self._room and shape_of(value) and not node.may_fail and _is_followed(node):
            self._room -= 1
            for operand in node.inputs:
                self._visit(operand)
            self.nodes[node] = None
        else:
            self.leaves[value] = None

    def picked(self, value: Value, axis: int, index: Value) -> Value:
        """`value` at `index` along `axis`, which is kept. `index` has its rank, and broadcasts."""
        if (value, axis, index) not in self._picked:
            self._picked[value, axis, index] = self._pick(value, axis, index)
        return self._picked[value, axis, index]

    def _pick(self, value: Value, axis: int, index: Value) -> Value:
        node, shape = value.node, [1 if a == axis else n for a, n in enumerate(shape_of(value))]
        if node is None or node not in self.nodes:
            return _taken(value, axis, index, shape) if shape else value
        if node.primitive.elementwise:
            operands = (self.picked(operand, axis, index) for operand in node.inputs)
            return apply(node.primitive, *operands, **node.attrs)
        source = node.inputs[0]
        if node.primitive is layout.broadcast:
            aligned = [1] * (len(shape) - len(shape_of(source))) + list(shape_of(source))
            return _taken(apply(layout.reshape, source, *aligned), axis, index, shape)
        kept = [a for a in range(len(shape_of(source))) if a not in node.attrs["axes"]]
        sizes = dict(zip(kept, shape_of(index), strict=True))
        wider = apply(
            layout.reshape, index, *(sizes.get(a, 1) for a in range(len(shape_of(source))))
        )
        return apply(node.primitive, self.picked(source, kept[axis], wider), **node.attrs)


def _is_followed(node: Node) -> bool:
    return node.primitive.elementwise or node.primitive in (layout.broadcast, reductions.reduce)


def _taken(x: Value, axis: int, index: Value, shape: Sequence[int]) -> Value:
    """x at `index` along `axis`, broadcast to `shape`. The last axes are gathered as whole rows."""
    if shape_of(x)[axis] > 1:
        rank = 1 + max(axis, *(a for a, size in enumerate(shape_of(index)) if size > 1), 0)
        indices = []
        for at, size in enumerate(shape_of(x)[:rank]):
            along = [size if other == at else 1 for other in range(rank)]
            source, sizes = (
                (index, shape_of(index)[:rank]) if at == axis else (apply(layout.iota, size), along)
            )
            indices.append(
                apply(layout.broadcast, apply(layout.reshape, source, *sizes), *shape[:rank])
            )
        x = apply(indexing.gather, x, *indices, wrap=False)
    return apply(layout.broadcast, x, *shape)
