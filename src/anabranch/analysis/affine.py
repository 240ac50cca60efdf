"""Integers as affine forms, and proofs of inequalities between them.

A form is a sum of multiples of atoms: sizes, loop indices, and whatever is not a sum. To prove that
one is not negative, its latest atom is replaced by that atom's bound in terms of earlier ones, and
so on until fixed bounds decide (Blume and Eigenmann, "Symbolic range propagation", 1995). This is
what shows that `j` in `range(i + 1, n)` is less than `n`, which no interval can.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from anabranch.analysis.intervals import LONGEST, Interval
from anabranch.ir.graph import Node, Value
from anabranch.ir.types import INDEX, INT64, Extent, Size
from anabranch.primitives import elementwise as ew
from anabranch.primitives import indexing, layout

Atom = Value | Size
_DEPTH, _STEPS = 24, 64  # bounds on one search, which keep the analysis linear


@dataclass(frozen=True, slots=True)
class Affine:
    terms: Mapping[Atom, int]
    constant: int = 0

    @staticmethod
    def of(value: Value) -> Affine:
        """A constant, or else an atom."""
        return Affine({value: 1}) if value.constant is None else Affine({}, int(value.constant))

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        terms = {**self.terms, **{a: k + self.terms.get(a, 0) for a, k in other.terms.items()}}
        return Affine({a: k for a, k in terms.items() if k}, self.constant + other.constant)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __mul__(self, factor: int) -> Affine:
        terms = {atom: k * factor for atom, k in self.terms.items() if factor}
        return Affine(terms, self.constant * factor)

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))


def combine(node: Node, operands: Sequence[Affine]) -> Affine | None:
    """The form of an op on int64 scalars, apart from wrapping round, if it has one."""
    match node.primitive, operands:
        case ew.add, (x, y):
            return x + y
        case ew.subtract, (x, y):
            return x - y
        case ew.negative, (x,):
            return x * -1
        case ew.multiply, (x, y) if not x.terms or not y.terms:
            return x * y.constant if x.terms else y * x.constant
    return None


class Forms:
    """`bounds` gives fixed bounds on a value. Failures count only if they `are_kept`."""

    def __init__(self, bounds: Callable[[Value], Interval], are_kept: bool) -> None:
        self.counts: dict[Value, Value] = {}  # the count of each loop, by its index
        self._bounds, self._are_kept = bounds, are_kept
        self._forms: dict[Value, Affine] = {}
        self._order: dict[Atom, int] = {}  # an atom comes after those in its bounds
        self._steps = 0

    def of(self, x: Value | Extent, depth: int = _DEPTH) -> Affine:
        """The form of an int64 scalar or of a size, which it equals exactly."""
        if isinstance(x, Size):
            return self._atom(x) if x.integer is None else self.of(x.integer, depth)
        if not isinstance(x, Value):
            assert x is not None
            return Affine({}, x)
        if x.constant is not None:
            return Affine({}, int(x.constant))
        if x not in self._forms:
            self._forms[x] = self._derive(x, depth)
        return self._forms[x]

    def proves(self, form: Affine) -> bool:
        """Whether the form is surely not negative."""
        self._steps = _STEPS
        return self._holds(form)

    def _atom(self, atom: Atom) -> Affine:
        self._order.setdefault(atom, len(self._order))
        return Affine({atom: 1})

    def _derive(self, value: Value, depth: int) -> Affine:
        node = value.node
        if node is not None and node.primitive is layout.size and value.size is not None:
            return self._atom(value.size)
        sources = [self.counts[value]] if value in self.counts else node.inputs if node else ()
        operands = [self.of(v, depth - 1) for v in sources if depth and v.type == INDEX]
        form = combine(node, operands) if node and len(operands) == len(sources) else None
        is_exact = form is not None and self._span(form).is_within(Interval.of(INT64))
        return form if form and is_exact else self._atom(value)

    def _fixed(self, atom: Atom) -> Interval:
        return Interval(0, LONGEST) if isinstance(atom, Size) else self._bounds(atom)

    def _span(self, form: Affine) -> Interval:
        low = high = form.constant
        for atom, factor in form.terms.items():
            ends = sorted(factor * end for end in self._fixed(atom)[:2])
            low, high = low + ends[0], high + ends[1]
        return Interval(low, high)

    def _holds(self, form: Affine) -> bool:
        span, self._steps = self._span(form), self._steps - 1
        if span.low >= 0 or span.high < 0 or self._steps < 0:
            return bool(span.low >= 0)
        atom = max(form.terms, key=self._order.__getitem__)
        factor, fixed = form.terms[atom], self._fixed(atom)
        rest = form - Affine({atom: factor})
        return any(
            all(self._holds(rest * scale + limit * factor) for limit in limits)
            for scale, limits in self._limits(atom, is_upper=factor < 0)
        ) or self._holds(rest + factor * (fixed.high if factor < 0 else fixed.low))

    def _limits(self, atom: Atom, is_upper: bool) -> Iterator[tuple[int, list[Affine]]]:
        """Facts (scale, limits): the atom times the scale is bounded by one of the limits."""
        if isinstance(atom, Size):
            return
        if atom in self.counts and is_upper:
            yield 1, [self._if_positive(self.of(self.counts[atom])) - 1]
        node = atom.node
        if node is None or node.regions or (node.may_fail and not self._are_kept):
            return
        operands = [self.of(value) for value in node.inputs if value.type == INDEX]
        match node.primitive, operands:
            case ew.maximum | ew.minimum, _ if (node.primitive is ew.maximum) != is_upper:
                yield from ((1, [operand]) for operand in operands)
            case ew.maximum | ew.minimum | ew.select, _:
                yield 1, operands
            case indexing.checked_index, (_, size) if is_upper:
                yield 1, [size - 1]
            case ew.remainder, (_, divisor) if is_upper and self._span(divisor).low > 0:
                yield 1, [divisor - 1]
            case ew.floor_divide, (x, divisor) if not divisor.terms and divisor.constant > 0:
                yield divisor.constant, [x if is_upper else x - divisor + 1]

    def _if_positive(self, count: Affine) -> Affine:
        """What a count is in a loop that runs: `max(n, 0)` is `n` there."""
        for atom, factor in count.terms.items():
            node = atom.node if isinstance(atom, Value) else None
            if node is not None and node.primitive is ew.maximum:
                cases = [count + (self.of(x) - Affine({atom: 1})) * factor for x in node.inputs]
                live = [case for case in cases if self._span(case).high > 0]
                if len(live) == 1:
                    return live[0]
        return count
