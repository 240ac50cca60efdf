"""The loss of connectionist temporal classification (Graves et al., 2006).

A path goes through the labels with a blank round each. Probabilities are kept as logarithms.
"""

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.arrays.control import scan
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.common import ensure, expect_rank, one_past
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_NEVER = -1e30  # the logarithm of 0, finite so that no NaN reaches a gradient


def _shifted(x: Tensor, count: int, fill: float) -> Tensor:
    """Each row moved `count` places to the right, or to the left if that is negative."""
    padded = pad_axis(x, 1, max(count, 0), max(-count, 0), fill)
    return slice_axis(padded, 1, max(-count, 0), sizes(x)[1])


def _states(rows: Tensor, labels: Tensor, batch: int, blank: int, collapses: bool) -> list[Tensor]:
    """The class of each state, the number of labels kept in each row, and the number given."""
    first = (rows != _shifted(rows[None], 1, -1)[0]) | (positions(sizes(rows)[0]) == 0)
    previous = _shifted(labels[None], 1, 0)[0]
    sound = (labels >= 0) & (first | (labels >= blank) | (previous < blank))
    labels = ensure(xp.all(sound), labels, "a label is negative, or follows a blank")
    kept = xp.nonzero((labels < blank) & (first | (labels != previous) | (not collapses)))[0]
    zeros = xp.zeros((batch,), dtype=xp.int64)
    counts, given = (xp.scatter(zeros, [x], 1, "add") for x in (rows[kept], rows))
    columns = positions(sizes(kept)[0]) - (xp.cumulative_sum(counts) - counts)[rows[kept]]
    blanks = xp.zeros((batch, 2 * one_past(columns) + 1), dtype=xp.int64) + blank
    return [xp.scatter(blanks, [rows[kept], 2 * columns + 1], labels[kept]), counts, given]


@op(
    "CTCLoss",
    "inputs: T=float32, labels_indices: int64, labels_values: int32, sequence_length: int32"
    " -> loss: T, gradient: T",
)
def loss(
    logits: Tensor,
    indices: Tensor,
    labels: Tensor,
    lengths: Tensor,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Tensor, Tensor]:
    expect_rank(logits, 3, "the logits")
    steps, batch, classes = sizes(logits)
    lengths = ensure_sizes(lengths, (batch,), "sequence_length")
    lengths = ensure(xp.all((lengths >= 0) & (lengths <= steps)), lengths, "a length is too long")
    rows, columns = xp.unstack(ensure_sizes(indices, (*sizes(labels), 2), "the indices"), axis=1)
    rises = xp.where(rows[1:] == rows[:-1], columns[1:] > columns[:-1], rows[1:] > rows[:-1])
    is_sorted = xp.all(rises) & xp.all(columns >= 0)
    rows = ensure(is_sorted, rows, "the labels' indices must be sorted, and not negative")
    states, counts, given = _states(
        rows, xp.astype(labels, xp.int64), batch, classes - 1, preprocess_collapse_repeated
    )
    counted = (lengths > 0) & (given <= lengths)
    if not ignore_longer_outputs_than_inputs:
        fits = xp.all(given <= lengths)
        states = ensure(fits, states, "a sequence is shorter than its labels")

    state, last = positions(sizes(states)[1]), 2 * counts[:, None]
    stays = (state % 2 == 0) | ctc_merge_repeated
    skips = (state % 2 == 1) & ((states != _shifted(states, 2, -1)) | (not ctc_merge_repeated))
    scores = xp.log_softmax(logits, axis=-1)
    places = [positions(steps, 2), positions(batch, 1), states]
    emitted, running = xp.gather(scores, places), positions(steps, 2) < lengths[:, None]

    def only(mask: Tensor, x: Tensor) -> Tensor:
        return xp.where(mask, x, _NEVER)

    def total(*ways: Tensor) -> Tensor:
        return xp.logsumexp(xp.stack(ways), axis=0)

    def forward(reached: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        ways = _shifted(reached, 1, _NEVER), only(skips, _shifted(reached, 2, _NEVER))
        reached = xp.where(step[1], total(only(stays, reached), *ways) + step[0], reached)
        return reached, reached

    def backward(ahead: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        x = ahead + step[0]
        ways = _shifted(x, -1, _NEVER), _shifted(only(skips, x), -2, _NEVER)
        return xp.where(step[1], total(only(stays, x), *ways), ahead), ahead

    certain = xp.zeros(sizes(states), dtype=logits.dtype)
    ends = only((state == last) | (state == last - 1), certain)
    final, alphas = scan(forward, only(state == 0, certain), (emitted, running))
    _, betas = scan(backward, ends, (emitted, running), reverse=True)
    likelihood = xp.logsumexp(final + ends, axis=1)
    possible = likelihood > _NEVER / 2
    shares = xp.where(possible[:, None], xp.exp(alphas + betas - likelihood[:, None]), 0)
    gradient = xp.scatter(xp.exp(scores), places, -shares, "add")
    losses = xp.where(counted, xp.where(possible, -likelihood, xp.inf), 0)
    return losses, xp.where(running & counted[:, None], gradient, 0)
