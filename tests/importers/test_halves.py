"""Graphs in float16 and bfloat16, against NumPy's and ml_dtypes' own arithmetic."""

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df
from anabranch.dataflow.halves import FLOAT16, bfloat16
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import Model
from importers.records import F32, const, node

halves = pytest.mark.parametrize("half", [FLOAT16, bfloat16()], ids=str)


@pytest.fixture
def load(tmp_path, engine):
    def load(*nodes):
        write_model(Model(nodes, producer=1000), tmp_path / "graph.pb")
        return ab.load(tmp_path / "graph.pb", engine)

    return load


@halves
def test_a_cast_rounds_every_tie_and_its_neighbours_as_numpy_does(load, half):
    session = load(node("x", "Placeholder", dtype=F32), node("y", "Cast", "x", SrcT=F32, DstT=half))
    with np.errstate(all="ignore"):
        every = np.arange(2**16, dtype=np.uint16).view(half).astype(F32)
        ties = np.append(every[1:] / 2 + every[:-1] / 2, np.float32([65520, 3.4e38]))
        x = np.concatenate([every, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
        found, expected = session.run("y:0", {"x:0": x}), x.astype(half)
        assert found.dtype == half
        np.testing.assert_array_equal(found.astype(F32), expected.astype(F32))
    assert (np.signbit(found.astype(F32)) == np.signbit(x))[~np.isnan(x)].all()


@halves
def test_each_op_and_each_write_is_rounded(load, half, tmp_path):
    session = load(
        node("x", "Placeholder", dtype=half),
        const("w", [0.1, 3.3], half),
        node("product", "Mul", "x", "w", T=half),
        node("y", "AddV2", "product", "x", T=half),
        node("v", "VariableV2", dtype=half, shape=(2,)),
        node("init", "Assign", "v", "w", T=half),
        node("add", "AssignAdd", "v", "y", T=half),
    )
    x, w = np.array([1.7, -250.3], half), np.array([0.1, 3.3], half)
    session.run("init")
    assert session.run("add:0", {"x:0": [1.7, -250.3]}).tobytes() == (w + (x * w + x)).tobytes()
    weights = session.weights()
    assert {name: x.dtype for name, x in weights.items()} == {"w:0": half, "v:0": half}
    df.write_graph(session.with_weights({}).graph, tmp_path / "again.pb")
    assert ab.load(tmp_path / "again.pb").run("v:0").tobytes() == weights["v:0"].tobytes()
    function = session.function("x:0", "y:0")
    slopes = ab.jacobian(function)(x.astype(F32))
    np.testing.assert_array_equal(np.diagonal(np.asarray(slopes)), w.astype(F32) + 1)


def test_an_op_that_depends_on_the_bits_of_a_half_is_refused(load):
    session = load(const("x", [2], FLOAT16), node("y", "NextAfter", "x", "x", T=FLOAT16))
    with pytest.raises(ab.UnsupportedError, match="NextAfter on float16"):
        session.run("y:0")


def test_complex_numbers_are_fed_and_refused_where_an_op_has_no_formula_for_them(load):
    kind = np.dtype("complex64")
    session = load(
        node("z", "Placeholder", dtype=kind),
        node("y", "Square", "z", T=kind),
        node("rounded", "Round", "z", T=kind),
    )
    assert session.run("y:0", {"z:0": [1 + 2j, 3]}).tolist() == [-3 + 4j, 9]
    with pytest.raises(ab.UnsupportedError, match="Round on complex64"):
        session.run("rounded:0", {"z:0": [[1]]})
