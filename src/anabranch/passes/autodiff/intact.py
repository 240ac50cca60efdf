"""Finds the slices of an array, updated in a loop, that are also in its last or its first version.

Gaussian elimination reads a pivot row in every inner trip, and never writes it again. The backward
sweep can take it from the finished matrix, so nothing is saved. This is the "to be recorded"
analysis of Hascoët, Naumann and Pascual (2005), on affine array regions.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

from anabranch.analysis.accesses import Span, spans
from anabranch.analysis.affine import Affine, Atom, Forms
from anabranch.analysis.loops import Carried, is_loop
from anabranch.analysis.queries import maker, shape_of
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import Size, TensorType
from anabranch.primitives import indexing
from anabranch.tracing.scopes import unwrap

_MOST_PAIRS = 4096  # of a read and an update, which keeps long bodies quick to compile


class _Place(NamedTuple):
    """Where a value is made: inside which loops, outermost first, and after how many updates."""

    loops: tuple[Node, ...]
    updates: int


class Source(NamedTuple):
    """`read` takes a slice again: from a version, or from the part of it that `cut` keeps."""

    read: Node
    cut: Node | None = None


def source_in(version: Value, read: Node, axes: Container[int] = ()) -> Source:
    """Along `axes`, only the one position that the slice has there is kept."""
    starts, zero = [span.start for span in spans(read)], unwrap(0)
    cut = None
    if axes:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(shape_of(version)))
        corner = [start if axis in axes else zero for axis, start in enumerate(starts)]
        starts = [zero if axis in axes else start for axis, start in enumerate(starts)]
        whole, version = version, Value(TensorType(version.tensor_type.dtype, shape))
        inputs = [whole, *corner, *map(unwrap, shape)]
        cut = Node(indexing.slice_, inputs, [version], {"steps": (1,) * len(shape)})
    inputs = [version, *starts, *read.inputs[read.first_size :]]
    return Source(Node(read.primitive, inputs, read.outputs, read.attrs, (), read.origin), cut)


def intact_reads(
    loop: Node, array: Carried, versions: Container[Value], forms: Forms
) -> dict[Node, Value]:
    """Each such slice, with the version outside the loop that has the same elements there."""
    nest = _Nest(loop, versions, forms)
    if len(nest.reads) * len(nest.updates) > _MOST_PAIRS:
        return {}
    found = {}
    for read in nest.reads:
        if nest.is_clear(read, later=True):
            found[read] = array.output
        elif nest.is_clear(read, later=False):
            found[read] = array.start
    return found


class _Nest:
    def __init__(self, loop: Node, versions: Container[Value], forms: Forms) -> None:
        self.versions, self.forms = versions, forms
        self.reads: list[Node] = []
        self.updates: list[Node] = []
        self.places: dict[Value, _Place] = {}
        self._visit(loop.regions[0], (loop,))

    def _visit(self, region: Region, loops: tuple[Node, ...]) -> None:
        self.places |= dict.fromkeys(region.params, _Place(loops, len(self.updates)))
        for node in region.nodes:
            for inner in node.regions:
                self._visit(inner, (*loops, node) if is_loop(node) else loops)
            if node.primitive is indexing.slice_ and node.inputs[0] in self.versions:
                self.reads.append(node)
            elif node.primitive.update and node.outputs[0] in self.versions:
                self.updates.append(node)
            self.places |= dict.fromkeys(node.outputs, _Place(loops, len(self.updates)))

    def is_clear(self, read: Node, later: bool) -> bool:
        """Whether no update after the version that it reads, or none before, touches its box."""
        here = self.places[read.inputs[0]]
        for number, update in enumerate(self.updates):
            loops = self.places[update.outputs[0]].loops
            shared = sum(a is b for a, b in zip(loops, here.loops, strict=False))
            # Other trips of each loop around both, and then the same trip of them all.
            occasions = [(depth, self._other_trips(loops[depth], later)) for depth in range(shared)]
            occasions += [(shared, {})] * ((number >= here.updates) == later)
            if not all(self._misses(read, update, *occasion) for occasion in occasions):
                return False
        return True

    def _other_trips(self, loop: Node, later: bool) -> dict[Node, tuple[Affine, Affine]]:
        first, last = self._all_trips(loop)
        index = self.forms.of(loop.regions[0].params[0])
        rises = later != loop.attrs.get("reverse", False)
        return {loop: (index + 1, last) if rises else (first, index - 1)}

    def _all_trips(self, loop: Node) -> tuple[Affine, Affine]:
        return Affine({}), self.forms.of(loop.inputs[0]) - 1

    def _misses(
        self, read: Node, update: Node, held: int, trips: dict[Node, tuple[Affine, Affine]]
    ) -> bool:
        """The first `held` loops around the update are in the read's trip, the others in any."""
        if update.primitive is not indexing.update_slice:
            return False
        loops = self.places[update.outputs[0]].loops[held:]
        free = {loop: trips.get(loop) or self._all_trips(loop) for loop in reversed(loops)}
        gaps = self._gaps(read, update, free)
        return any(self.forms.proves(gap - 1) for gap in gaps)

    def _gaps(
        self, read: Node, update: Node, free: dict[Node, tuple[Affine, Affine]]
    ) -> Iterator[Affine]:
        """Along each axis, at least how far the update lies above the read, and how far below."""
        for taken, written in zip(spans(read), spans(update), strict=True):
            (low, high), (least, most) = self._ends(taken), self._ends(written)
            for side, edge in (least, high), (most * -1, low * -1):
                if (bound := self._at_least(side, free)) is not None:
                    yield bound - edge

    def _ends(self, span: Span) -> tuple[Affine, Affine]:
        first = self.forms.of(span.start)
        check = maker(span.start, indexing.checked_index)
        if check and self.forms.proves(index := self.forms.of(check.inputs[0])):
            first = index
        last = first + (self.forms.of(span.length) - 1) * span.step
        return (first, last) if span.step > 0 else (last, first)

    def _at_least(self, form: Affine, free: dict[Node, tuple[Affine, Affine]]) -> Affine | None:
        """A lower bound that holds in all the `free` trips. Those loops come innermost first."""
        for loop, (first, last) in free.items():
            index = loop.regions[0].params[0]
            factor = form.terms.get(index, 0)
            rest = form - Affine({index: 1}) * factor
            if any(self._is_inside(atom, loop) for atom in rest.terms):
                return None
            form = rest + (first if factor > 0 else last) * factor
        return form

    def _is_inside(self, atom: Atom, loop: Node) -> bool:
        place = self.places.get(atom.holder if isinstance(atom, Size) else atom)
        return place is not None and loop in place.loops
