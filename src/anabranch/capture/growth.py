"""Makes a loop fail, and not wrap, when a Python integer that it compounds outgrows 64 bits.

A counter or a total would need centuries for that, and checking them would slow every loop. So
only a variable that is multiplied, or added to itself, round the loop is checked: a factorial, a
power of two, a Fibonacci number. Its formula is computed again in floats, from which a wrapped
result is at least 2**64 away. A formula ends at a mask, a remainder or a branch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from anabranch import arrays
from anabranch.arrays.effects import require
from anabranch.capture.activity import current_scope
from anabranch.capture.state import Place
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import FLOAT64, INDEX
from anabranch.primitives import elementwise
from anabranch.tracing.scopes import wrap
from anabranch.tracing.tensor import Tensor, value_of

_IN_FLOATS: dict[Primitive, Callable[..., Tensor]] = {
    elementwise.add: operator.add,
    elementwise.subtract: operator.sub,
    elementwise.negative: operator.neg,
    elementwise.multiply: operator.mul,
    elementwise.power: operator.pow,
    elementwise.shift_left: lambda x, bits: x * 2.0**bits,
}
_MESSAGE = (
    "`{}` outgrows the 64 bits that an integer has in a compiled loop. Start it as a float, or as"
    " np.int64 to let it wrap."
)


def checked_integers(variables: dict[Place, tuple[Tensor, Tensor]]) -> dict[Place, Tensor]:
    """Takes each integer as it enters a trip and as it leaves. Gives those that need a check."""
    sources = {value_of(old): {place} for place, (old, _) in variables.items()}
    formulas = []
    for node in current_scope().nodes:
        if node.primitive in _IN_FLOATS and node.outputs[0].type == INDEX:
            sources[node.outputs[0]] = set().union(*(sources.get(v, ()) for v in node.inputs))
            formulas.append(node)
    feeds = {place: sources.get(value_of(new), set()) for place, (_, new) in variables.items()}
    checked = {}
    for place, (_, new) in variables.items():
        formula, cycle = _formula(value_of(new), formulas), _fed_by(place, feeds)
        if any(_compounds(node, cycle, sources) for node in formula):
            fits = abs(_in_floats(formula) - arrays.astype(new, FLOAT64)) < 2.0**63
            checked[place] = require(fits, new, _MESSAGE, place.label, also=OverflowError)
    return checked


def _formula(result: Value, nodes: list[Node]) -> list[Node]:
    wanted, found = {result}, []
    for node in reversed(nodes):
        if node.outputs[0] in wanted:
            wanted.update(node.inputs)
            found.append(node)
    return found[::-1]


def _fed_by(place: Place, feeds: dict[Place, set[Place]]) -> set[Place]:
    """The variable, and those that it flows into over any number of trips."""
    found = {place}
    while more := {other for other, parts in feeds.items() if parts & found} - found:
        found |= more
    return found


def _compounds(node: Node, cycle: set[Place], sources: dict[Value, set[Place]]) -> bool:
    fed = [not cycle.isdisjoint(sources.get(value, ())) for value in node.inputs]
    if node.primitive in (elementwise.add, elementwise.subtract, elementwise.negative):
        return sum(fed) == 2
    is_a_sign = any(value.constant is not None and value.constant == -1 for value in node.inputs)
    return any(fed) and not is_a_sign


def _in_floats(formula: list[Node]) -> Tensor:
    floats: dict[Value, Any] = {}
    for node in formula:
        operands = [
            floats[value] if value in floats else arrays.astype(wrap(value), FLOAT64)
            for value in node.inputs
        ]
        floats[node.outputs[0]] = _IN_FLOATS[node.primitive](*operands)
    return floats[formula[-1].outputs[0]]
