"""The copies of a part of a graph are compiled once, and compute what each would alone."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.dataflow import repeats, sharing
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import Model
from importers.records import F32, I32, const, node

COPIES = 9
RANDOM = np.random.default_rng(0)


@pytest.fixture
def bodies(monkeypatch):
    """The nodes of each subroutine that was made. Even a small graph is searched."""
    found, trace = [], sharing._trace

    def noted(run, copy, *rest):
        traced = trace(run, copy, *rest)
        found.extend([[x.type for x in copy.nodes]] if traced else [])
        return traced

    monkeypatch.setattr(sharing, "_trace", noted)
    monkeypatch.setattr(repeats, "_FEWEST_IN_ALL", 0)
    monkeypatch.setattr(repeats, "_FEWEST_NODES", 3)
    return found


@pytest.fixture(params=["native", "reference"])
def load(request, tmp_path):
    def load(*nodes):
        write_model(Model(nodes), tmp_path / "graph.pb")
        session = ab.load(tmp_path / "graph.pb", "native")
        session._backend = request.param
        return session

    return load


def op(name, kind, *inputs, **attrs):
    return node(name, kind, *inputs, **{"T": F32, **attrs})


def fed(name, dtype=F32):
    return node(name, "Placeholder", dtype=dtype)


def selection(at):
    """Twice the values at the places where column `at` is positive, and how many there are."""
    long = np.dtype("int64")
    gather = {"Tparams": F32, "Tindices": long, "Taxis": I32}
    return [
        const(f"zero{at}", 0),
        const(f"flat{at}", [-1], I32),
        op(f"above{at}", "Greater", f"columns:{at}", f"zero{at}"),
        node(f"where{at}", "Where", f"above{at}"),
        op(f"places{at}", "Reshape", f"where{at}", f"flat{at}", T=long),
        node(f"taken{at}", "GatherV2", "values", f"places{at}", "axis", **gather),
        op(f"twice{at}", "AddV2", f"taken{at}", f"taken{at}"),
        op(f"count{at}", "Size", f"twice{at}"),
    ]


def selections(load):
    start = [fed("x"), fed("values"), const("axis", 0, I32)]
    start.append(op("columns", "Unpack", "x", num=COPIES, axis=1))
    session = load(*start, *(x for at in range(COPIES) for x in selection(at)))
    fetches = [(f"twice{at}:0", f"count{at}:0") for at in range(COPIES)]
    return lambda x, values: session.run(fetches, {"x:0": x, "values:0": values})


def test_parts_side_by_side_share_one_body_for_known_sizes_and_one_for_unknown(load, bodies):
    run = selections(load)
    for rows in 300, 300, 7, 0, 1000:
        x, values = RANDOM.normal(size=(rows, COPIES)), RANDOM.normal(size=rows).astype(F32)
        for at, (twice, count) in enumerate(run(x, values)):
            np.testing.assert_array_equal(twice, 2 * values[x[:, at] > 0])
            assert count == len(twice)
    assert bodies == [["Greater", "Where", "Reshape", "GatherV2", "AddV2", "Size"]] * 2


def test_a_failure_does_not_blame_the_wrong_copy(load, bodies):
    x = -np.ones((4, COPIES))
    x[3, 5] = 1
    with pytest.raises(
        IndexError, match=r"index 3 (?s:.*)'taken\d' .* or its like in another copy"
    ):
        selections(load)(x, np.ones(3))


@pytest.mark.parametrize("are_tied", [True, False])
def test_steps_in_a_row_are_shared_only_if_their_weights_are(load, bodies, are_tied):
    weights = RANDOM.normal(size=(12, 20, 20)).astype(F32) / 4
    nodes, h = [fed("h0"), *(const(f"w{at}", w) for at, w in enumerate(weights))], np.ones((2, 20))
    expected = []
    for at in range(len(weights)):
        nodes += [
            op(f"product{at}", "MatMul", f"h{at}", f"w{0 if are_tied else at}"),
            op(f"gate{at}", "Sigmoid", f"product{at}"),
            op(f"kept{at}", "Mul", f"gate{at}", f"h{at}"),
            op(f"h{at + 1}", "Sub", f"kept{at}", f"product{at}"),
        ]
        product = h @ weights[0 if are_tied else at]
        expected.append(h := h / (1 + np.exp(-product)) - product)
    found = load(*nodes).run(["h5:0", "h12:0"], {"h0:0": np.ones((2, 20))})
    np.testing.assert_allclose(found, [expected[4], expected[11]], 1e-4, 1e-4)
    assert any("MatMul" in body for body in bodies) == are_tied


@pytest.mark.parametrize("seed", range(6))
def test_random_copies_with_changes_and_edges_between_them(load, bodies, seed):
    random = np.random.default_rng(seed)
    kinds = {"AddV2": np.add, "Sub": np.subtract, "Maximum": np.maximum, "Minimum": np.minimum}
    part = [(random.choice([*kinds]), random.integers(1, at + 3, 2)) for at in range(8)]
    values = {f"x{at}": random.integers(-9, 9, 3).astype(F32) for at in range(2)}
    feeds, nodes = {f"{name}:0": x for name, x in values.items()}, [*map(fed, values)]
    for copy in range(30):
        for at, (kind, distances) in enumerate(part):
            names = [*values]
            inputs = [names[max(len(names) - back, 0)] for back in distances]
            if random.random() < 0.03:
                kind, inputs[0] = random.choice([*kinds]), random.choice(names)
            values[f"n{copy}_{at}"] = kinds[kind](*map(values.get, inputs))
            nodes.append(op(f"n{copy}_{at}", str(kind), *map(str, inputs)))
    wanted = [*random.choice([*values], 20), *[*values][-8:]]
    found = load(*nodes).run([f"{name}:0" for name in wanted], feeds)
    np.testing.assert_array_equal(found, [values[name] for name in wanted])
    assert bodies


def test_the_disk_cache_tells_bodies_apart(load, bodies, tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path / "cache"))
    for offset in 1, 2, 1:
        nodes = [fed("x"), op("rows", "Unpack", "x", num=COPIES), const("offset", offset)]
        for at in range(COPIES):
            nodes += [op(f"a{at}", "Neg", f"rows:{at}"), op(f"b{at}", "Square", f"a{at}")]
            nodes.append(op(f"c{at}", "Sub", f"b{at}", "offset"))
        # The first copy is traced in line, and here nothing reads it.
        session = load(*nodes, node("all", "NoOp", "^c0"))
        x = np.arange(COPIES * 2.0).reshape(COPIES, 2)
        found = session.run([[f"c{at}:0" for at in range(1, COPIES)], "all"], {"x:0": x})[0]
        np.testing.assert_array_equal(found, x[1:] ** 2 - offset)
    assert len(bodies) == 3
