"""Loops over batches of independent problems, cut into tiles."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.backends.reference import interpret
from anabranch.ir.verifier import verify
from anabranch.passes.batching.tiling import tile_loops
from anabranch.passes.pipeline import simplify
from helpers.passes import traced

rng = np.random.default_rng(0)
# Every axis has one size, so only the ops can tell which of them is the batch.
W, XS, H = rng.standard_normal((64, 64)) / 8, rng.standard_normal((64, 64, 64)), np.eye(64)


def states(w, xs, h, mix=lambda h: h):
    return ab.scan(lambda h, x: (ab.tanh(mix(h) @ w + x),) * 2, h, xs)


def tiled(fn):
    before = simplify(traced(fn, W, XS, H))
    after = tile_loops(before, threads=4)
    verify(after)
    for found, expected in zip(*(interpret(r, [W, XS, H]) for r in (after, before)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    return [node.primitive.name for node in after.nodes if node.regions]


@pytest.mark.parametrize(
    "loss", [lambda last, all: ab.mean(all**2), lambda last, all: ab.sum(last[:, 0])]
)
def test_a_recurrent_net_and_its_gradient_share_their_tiles(loss):
    def program(w, xs, h):
        return ab.value_and_grad(lambda w, h: loss(*states(w, xs, h)), argnums=(0, 1))(w, h)

    assert tiled(program) == ["map"]


def test_stacked_rows_are_put_back_in_order():
    assert tiled(states) == ["map"]


@pytest.mark.parametrize(
    "mix",
    [
        lambda h: h.T,
        lambda h: h - ab.mean(h, axis=0),
        lambda h: h / (1 + ab.sum(h * h)),
        lambda h: h - ab.max(h, axis=0),
        lambda h: h[::-1],
        lambda h: ab.roll(h, 1, axis=0),
        lambda h: ab.cumulative_sum(h, axis=0) / 64,
        lambda h: h @ h / 64,
        lambda h: (lambda n: n @ n)(ab.astype(2 * h, ab.int64)) / 64,
        lambda h: h[ab.argmax(h, axis=1)],
        lambda h: ab.reshape(ab.reshape(h, (32, 128))[:, ::-1], (64, 64)),
        lambda h: h.at[0].set(1.0),
    ],
)
def test_problems_that_meet_are_not_tiled(mix):
    assert tiled(lambda w, xs, h: states(w, xs, h, mix)) == ["loop"]


@pytest.mark.parametrize(
    ("start", "term", "expected"), [(0, 0, "map"), (1, 0, "loop"), (0, 1, "loop")]
)
def test_a_total_over_the_batch_must_hold_nothing_else(start, term, expected):
    def program(w, xs, h):
        def step(state, x):
            h = ab.tanh(state[0] @ w + x)
            return (h, state[1] + ab.sum(h, axis=0) + float(term)), None

        return ab.scan(step, (h, ab.full((64,), float(start), dtype=ab.float64)), xs)[0]

    assert tiled(program) == [expected]
