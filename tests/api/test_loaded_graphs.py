"""A frozen V1 LSTM, whose loop is Enter, Switch and Merge nodes, as a function like any other."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import anabranch as ab
from anabranch import dataflow as df

MODEL = Path(__file__).parents[1] / "dataflow/recorded/dynamic_rnn_lstm_v1"


def load(engine):
    """The session, the name of its largest weight, and a batch."""
    session, arrays = ab.load(MODEL / "graph.pb", engine=engine), np.load(MODEL / "arrays.npz")
    weights = session.weights()
    kernel = max(weights, key=lambda name: weights[name].size)
    runs = [(arrays[f"run{n}_feed0"], arrays[f"run{n}_feed1"]) for n in range(4)]
    return session, kernel, *max(runs, key=lambda run: len(set(run[1])))


def test_it_is_differentiated_and_batched(engine):
    session, _, x, lengths = load(engine)
    state = session.function(["x:0", "lengths:0"], "state:0")

    @ab.function(engine=engine)
    def loss(x, length):
        return ab.sum(state(x[None], length[None]) ** 2)

    def losses(x):
        found = session.run("state:0", {"x:0": x, "lengths:0": lengths})
        return (found.astype(float) ** 2).sum(axis=1)

    values, slopes = ab.vmap(ab.value_and_grad(loss))(x, lengths)
    assert_allclose(values, losses(x), rtol=1e-4)
    step = 0.01 * np.random.default_rng(0).standard_normal(x.shape, np.float32)
    differences = (losses(x + step) - losses(x - step)) / 2
    assert np.abs(differences).max() > 1e-3
    assert_allclose(np.sum(np.array(slopes) * step, axis=(1, 2)), differences, 0.01, 1e-5)
    for slope, length in zip(np.array(slopes), lengths, strict=True):
        assert not slope[length:].any()


def test_it_is_fine_tuned_and_saved(engine, tmp_path):
    session, kernel, x, lengths = load(engine)
    state = session.function([kernel, "x:0", "lengths:0"], "state:0")
    target = np.float32(0.2) * (lengths > 0)[:, None]

    @ab.function(engine=engine)
    def improve(weight):
        loss, slope = ab.value_and_grad(lambda w: ab.mean((state(w, x, lengths) - target) ** 2))(
            weight
        )
        return loss, weight - 2 * slope

    first, weight = improve(session.weights()[kernel])
    for _ in range(20):
        _, weight = improve(weight)
    last, _ = improve(weight)
    assert last < first / 4

    df.write_graph(session.with_weights({kernel: weight}).graph, tmp_path / "tuned.pb")
    found = ab.load(tmp_path / "tuned.pb", engine="reference").run(
        "state:0", {"x:0": x, "lengths:0": lengths}
    )
    assert_allclose(np.mean((found - target) ** 2), last, rtol=1e-3)
