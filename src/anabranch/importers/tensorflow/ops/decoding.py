"""Decoding the output of a network that was trained with CTC.

The beam search keeps the likeliest prefixes, each with the probability of its paths that end in a
blank and of those that end in its last label (Graves, "Supervised sequence labelling with recurrent
neural networks", 2012). All probabilities are logarithms.
"""

import math
from typing import NamedTuple

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.arrays.control import fori_loop, map_fn
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.common import ensure, expect, expect_rank, take
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.importers.tensorflow.ops.sparse import packed_left
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_INPUTS = "inputs: T=float32, sequence_length: int32"
_NEVER = -math.inf


def _checked_lengths(logits: Tensor, lengths: Tensor) -> Tensor:
    expect_rank(logits, 3, "the inputs")
    steps, batch, _ = sizes(logits)
    lengths = ensure_sizes(lengths, (batch,), "sequence_length")
    return ensure(xp.all(lengths <= steps), lengths, "a length is more than {}", steps)


def _sparse(labels: Tensor, kept: Tensor, merge_repeated: bool) -> tuple[Tensor, Tensor, Tensor]:
    if merge_repeated:
        previous = slice_axis(pad_axis(labels, 1, 1, 0, -1), 1, 0, sizes(labels)[1])
        kept = kept & (labels != previous)
    return packed_left(labels, kept)


@op(
    "CTCGreedyDecoder",
    f"{_INPUTS} -> decoded_indices: int64, decoded_values: int64, decoded_shape: int64,"
    " log_probability: T",
)
def decode_greedily(
    logits: Tensor, lengths: Tensor, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Tensor, ...]:
    lengths = _checked_lengths(logits, lengths)
    steps, _, classes = sizes(logits)
    blank = blank_index + classes if blank_index < 0 else blank_index
    logits = ensure((blank >= 0) & (blank < classes), logits, "blank_index is out of range")
    best, live = xp.argmax(logits, axis=2).T, positions(steps) < lengths[:, None]
    cost = -xp.sum(xp.where(live, xp.max(logits, axis=2).T, 0), axis=1, keepdims=True)
    return *_sparse(best, live & (best != blank), merge_repeated), cost


class _Beams(NamedTuple):
    """The likeliest first. A beam that is not in use has probability zero."""

    prefixes: Tensor  # padded with -1
    lengths: Tensor
    last: Tensor
    by_blank: Tensor
    by_label: Tensor


def _parents(beams: _Beams) -> tuple[Tensor, Tensor]:
    """For each beam, the one that lacks only its last label, and whether there is one."""
    in_use = xp.maximum(beams.by_blank, beams.by_label) > _NEVER
    is_last = positions(sizes(beams.prefixes)[1]) == beams.lengths[:, None] - 1
    stems = xp.where(is_last, -1, beams.prefixes)
    matches = xp.all(stems[:, None] == beams.prefixes, axis=2) & in_use
    return xp.argmax(matches, axis=1), xp.any(matches, axis=1) & in_use & (beams.lengths > 0)


def _prune(grown: Tensor, stayed: Tensor, parent: Tensor, found: Tensor, last: Tensor) -> Tensor:
    """Drops the extensions that TensorFlow never tries.

    It extends the beams in order, and each better extension pushes the worst beam out. One that is
    already out when its parent comes to propose it is not extended in its turn.
    """
    width, labels = sizes(grown)
    turn = positions(width, 1) * labels + positions(labels)

    def visit(beam: Tensor, dropped: Tensor) -> Tensor:
        earlier = (turn < parent[beam] * labels + last[beam]) & ~dropped[:, None]
        better = xp.count_nonzero(stayed > stayed[beam])
        better = better + xp.count_nonzero(earlier & (grown > stayed[beam]))
        is_proposed = found[beam] & (parent[beam] < beam) & ~dropped[parent[beam]]
        return dropped.at[beam].set(is_proposed & (better >= width))

    dropped = fori_loop(0, width, visit, xp.zeros((width,), xp.bool))
    return xp.where(dropped[:, None], _NEVER, grown)


def _advance(beams: _Beams, step: Tensor) -> _Beams:
    width, labels = sizes(beams.last)[0], sizes(step)[0] - 1
    emit, total = slice_axis(step, 0, 0, labels), xp.logaddexp(beams.by_blank, beams.by_label)
    repeats = positions(labels) == beams.last[:, None]
    grown = emit + xp.where(repeats, beams.by_blank[:, None], total[:, None])

    # An extension that is a beam already adds to that beam.
    (parent, found), last = _parents(beams), xp.maximum(beams.last, 0)
    inherited = xp.where(found, xp.gather(grown, [parent, last]), _NEVER)
    by_label = xp.logaddexp(beams.by_label + take(emit, last, 0), inherited)
    by_blank = total + step[labels]
    stayed = xp.logaddexp(by_blank, by_label)
    grown = xp.scatter(grown, [parent, last], xp.where(found, _NEVER, math.inf), "min")
    grown = xp.reshape(_prune(grown, stayed, parent, found, last), (-1,))

    best, choice = xp.top_k(xp.concat([stayed, grown]), width)
    is_new = choice >= width
    source = xp.where(is_new, (choice - width) // labels, choice)
    old = _Beams(
        *(take(x, source, 0) for x in beams._replace(by_blank=by_blank, by_label=by_label))
    )
    last = xp.where(is_new, (choice - width) % labels, old.last)
    is_added = is_new[:, None] & (positions(sizes(old.prefixes)[1]) == old.lengths[:, None])
    return _Beams(
        xp.where(is_added, last[:, None], old.prefixes),
        old.lengths + is_new,
        last,
        xp.where(is_new, _NEVER, old.by_blank),
        xp.where(is_new, best, old.by_label),
    )


@op(
    "CTCBeamSearchDecoder",
    f"{_INPUTS} -> decoded_indices: top_paths*int64, decoded_values: top_paths*int64,"
    " decoded_shape: top_paths*int64, log_probability: T",
)
def search_beams(
    logits: Tensor, lengths: Tensor, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> tuple[object, ...]:
    expect(0 < top_paths <= beam_width, "top_paths must be from 1 to beam_width")
    lengths = _checked_lengths(logits, lengths)
    never = xp.full((beam_width,), _NEVER, logits.dtype)
    start = _Beams(
        xp.full((beam_width, sizes(logits)[0]), -1, xp.int64),
        xp.zeros((beam_width,), xp.int64),
        xp.full((beam_width,), -1, xp.int64),
        never.at[0].set(0),
        never,
    )

    def search(sequence: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        steps, length = sequence
        beams = fori_loop(0, length, lambda t, beams: _advance(beams, steps[t]), start)
        return beams.prefixes[:top_paths], xp.logaddexp(beams.by_blank, beams.by_label)[:top_paths]

    paths, scores = map_fn(search, (xp.moveaxis(xp.log_softmax(logits, axis=2), 1, 0), lengths))
    paths = ensure(~xp.any(scores == _NEVER), paths, f"there are fewer than {top_paths} paths")
    decoded = [_sparse(path, path >= 0, merge_repeated) for path in xp.unstack(paths, axis=1)]
    return *zip(*decoded, strict=True), scores
