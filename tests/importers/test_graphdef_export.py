"""Exported GraphDefs give the reference engine's answers, in TensorFlow and when loaded again."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.exporters.graphdef.export import write_graphdef
from anabranch.exporters.graphdef.rules import RULES
from anabranch.importers.tensorflow.files.reading import read_model
from anabranch.ir.primitive import PRIMITIVES
from anabranch.ir.types import DTYPES, TensorType
from anabranch.primitives import elementwise, indexing, layout, reductions
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import constant_value


@pytest.fixture
def export(consumer, tmp_path):
    """Exports a function for any sizes. Gives what runs the file, and what gives the answers."""

    def export(fn, *examples, known_sizes=False):
        arrays = [np.asarray(example) for example in examples]
        specs = [
            ab.TensorSpec(a.shape if known_sizes else [None] * a.ndim, a.dtype) for a in arrays
        ]
        computation = ab.function(fn, engine="reference").trace(*specs)
        inputs = [f"x{at}:0" for at in range(len(specs))]
        outputs = [f"output_{at}:0" for at in range(len(computation._weak_results))]
        write_graphdef(computation, tmp_path / "graph.pb", inputs)
        run = consumer(tmp_path / "graph.pb")
        return lambda *args: run(outputs, dict(zip(inputs, args, strict=True))), computation

    return export


@pytest.fixture
def agrees(export):
    def agrees(fn, *calls, known_sizes=False):
        run, computation = export(fn, *calls[0], known_sizes=known_sizes)
        for call in calls:
            args = [np.asarray(arg) for arg in call]
            expected = ab.tree.leaves(computation(*args))
            for at, (found, wanted) in enumerate(zip(run(*args), expected, strict=True)):
                assert_same(np.asarray(found), np.asarray(wanted), f"output {at}")

    return agrees


def assert_same(found, wanted, what):
    if wanted.dtype.kind != "f":
        np.testing.assert_array_equal(found, wanted, what, strict=True)
        return
    tolerance = 2e-5 if wanted.dtype == np.float32 else 1e-11
    np.testing.assert_allclose(found, wanted, tolerance, tolerance / 10, err_msg=what, strict=True)


def awkward(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        ordinary = [0.1, 0.5, 1, -1.5, 2.5, 8, -7.25, 1000, 2**31, -3e20]
        return np.array([0, -0.0, np.inf, -np.inf, np.nan, *ordinary], dtype)
    info = np.iinfo(dtype)
    ordinary = np.array([0, 1, 2, 7, 100, -1, -7, info.bits]).astype(dtype)
    return np.concatenate([ordinary, np.array([info.min, info.max], dtype)])


def accepts(primitive, *arrays):
    try:
        with np.errstate(all="ignore"):
            primitive.infer(*map(constant_value, arrays))
            primitive.evaluate(*arrays)
    except (TypeError, ValueError):
        return False
    return True


def test_every_primitive_is_written_but_those_that_communicate():
    foreign = {"callback", "composite", "external", "external_effect", "special"}
    split = {"complex", "real", "imag"}  # into real parts, before any export
    unexpanded = {name for name, each in PRIMITIVES.items() if not each.expansion}
    assert unexpanded - set(RULES) <= {"collective", "send", "receive", *foreign, *split}


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int64", "uint8", "uint64", "float32", "float64"]
)
def test_elementwise_primitives_agree_on_awkward_values(agrees, dtype):
    values = awkward(np.dtype(dtype))
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    # Integer division and powers fail on the others.
    safe = y if y.dtype.kind in "fb" else np.where((y > 0) & (y < 101), y, y.dtype.type(3))
    partial = (elementwise.floor_divide, elementwise.remainder, elementwise.power)
    plain = [p for p in PRIMITIVES.values() if p.elementwise and p not in partial]
    binary = [p for p in plain if getattr(p.evaluate, "nin", 1) == 2 and accepts(p, x, y)]
    unary = [p for p in plain if accepts(p, x)]

    def program(x, y, safe):
        return (
            [bind(primitive, x) for primitive in unary],
            [bind(primitive, x, y) for primitive in binary],
            [bind(primitive, x, safe) for primitive in partial if dtype != "bool"],
            [bind(elementwise.convert, x, dtype=target) for target in DTYPES],
            bind(elementwise.select, x == y, x, safe),
        )

    assert len(unary) + len(binary) >= 9
    agrees(program, (x, y, safe), known_sizes=True)


def test_polygamma_bitcast_and_exact_logarithms(agrees):
    def program(x):
        return (
            [bind(elementwise.polygamma, x, order=order) for order in (0, 1, 2)],
            bind(elementwise.bitcast, x, dtype=np.dtype("uint64")),
            ab.floor(ab.log2(x)),
            ab.floor(ab.log10(x)),
        )

    agrees(program, ([0.3, 2.0**29, 1000.0, 1e15, 8.0],))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32"])
def test_reductions_and_sorting(agrees, dtype):
    kinds = ["max", "min"] + ["sum", "prod"] * (dtype != "bool")
    values = awkward(np.dtype(dtype))
    x = np.random.default_rng(0).choice(values[values < 1e6], (6, 5))
    wild = np.random.default_rng(1).choice(values, (9, 4))

    def program(x, wild):
        return (
            [bind(reductions.reduce, x, axes=(0,), kind=kind) for kind in kinds],
            [bind(reductions.cumulate, x, axis=1, kind=kind) for kind in kinds],
            [bind(reductions.reduce, wild, axes=(1,), kind=kind) for kind in kinds[:2]],
            [bind(reductions.arg_reduce, wild, axis=1, kind=kind) for kind in kinds[:2]],
            bind(reductions.argsort, wild),
            [] if dtype in ("bool", "float32") else bind(reductions.matmul, x, x.T),
        )

    agrees(program, (x, wild), (x[:0], wild[:, :0]), (x[:, :0], np.tile(wild, (1, 20))))


@pytest.mark.parametrize("known_sizes", [True, False])
def test_slices_and_updates(agrees, known_sizes):
    def program(x, i):
        return (
            [x[i], x[-i], x[1:, ::-2], x[i:, :i], x[i::-1, 1::3], x[5:2], x[:, None, i]],
            x.at[i].set(-1.0),
            x.at[::-1, i::2].add(x[:, i::2]),
            x.at[1:, ::-2].set(x[1:, ::2]),
            ab.dynamic_update_slice(x, -x[:2, :2], [i, i]),
            bind(layout.windows, x, 2, axis=1, width=2, stride=2, dilation=2),
            ab.concat([x, x[:i]]).T.reshape(-1),
            ab.broadcast_to(x[:, None, :, None, None, None], (x.shape[0] or 4, 2, 7, 1, 3, i)),
            x[None] @ x.T[None],
        )

    x = np.arange(28.0).reshape(4, 7)
    agrees(program, (x, 0), (x, 1), (x, 3), known_sizes=known_sizes)


@pytest.mark.parametrize("mode", ["set", "add", "mul", "min", "max"])
def test_gather_and_scatter_with_repeated_and_negative_indices(agrees, mode):
    def program(x, updates, i, j):
        return (
            bind(indexing.gather, x, i, j, wrap=True),
            bind(indexing.gather, x, i, wrap=True),
            bind(indexing.scatter, x, updates, i, j, mode=mode, wrap=True),
        )

    x, updates = np.arange(24.0).reshape(3, 4, 2), np.linspace(-5, 30, 12).reshape(2, 3, 2)
    x[0, 0, 0] = updates[0, 1, 1] = np.nan
    i, j = np.array([[0, -1, 2], [0, 2, 1]]), np.array([[0, 3, -1], [-4, 3, 1]])
    agrees(program, (x, updates, i, j), (x, updates[:0], i[:0], j[:0]))


def test_loops_and_branches_nest_and_capture(agrees):
    weights = np.linspace(-1, 1, 25).reshape(5, 5)

    def program(x, n, choice):
        def step(i, state):
            branches = [lambda: ab.tanh(weights @ state), lambda: state + x, lambda: state * i]
            state = ab.switch_case(choice + i, branches)
            return ab.cond(
                i % 2 == 0, lambda: ab.fori_loop(0, i, lambda _, s: s + x, state), lambda: x
            )

        halved = ab.while_loop(lambda v: ab.max(v) > 1, lambda v: v / 2, [x], maximum_iterations=n)
        grown = ab.while_loop(lambda v: ab.sum(v) < 90, lambda v: ab.concat([v, x]), [x])
        return ab.fori_loop(0, n, step, x), halved, grown, ab.shape(grown[0])[0]

    x = np.arange(5.0)
    agrees(program, (x, 0, 0), (x, 1, -1), (x, 5, 0), (x, 3, 2**32), known_sizes=True)


def test_stacked_outputs_in_either_direction_and_with_no_rows(agrees):
    def program(xs, start):
        def step(total, x):
            return total + x, (total * x, ab.sum(x))

        return [ab.scan(step, start, xs, reverse=reverse) for reverse in (False, True)]

    xs = np.arange(12.0).reshape(4, 3)
    agrees(program, (xs, np.ones(3)), (xs[:0], np.ones(3)), (xs[:, :2], np.ones(2)))


def test_lists_grow_nest_and_know_what_is_written(agrees):
    def program(n):
        def row(i, rows):
            inner = ab.fori_loop(
                0, i + 1, lambda j, items: items.append(ab.arange(j)), List.empty()
            )
            return rows.set(2 * i, inner)

        rows = ab.fori_loop(0, n, row, List.empty())
        last = rows.get(2 * n - 2)
        changed = rows.clear(0).clear(99).resize(2).resize(9)
        written = [items.has(at) for items in (rows, changed) for at in (-1, 0, 1, 2, 9)]
        return rows.length(), changed.length(), last.length(), last.get(n - 1), written

    agrees(program, (1,), (4,))


def test_a_gradient_through_loops_and_vmap(agrees):
    def newton(a):
        return ab.while_loop(lambda x: abs(x * x - a) > 1e-9, lambda x: (x + a / x) / 2, [1.0])[0]

    agrees(ab.vmap(ab.value_and_grad(newton)), ([4.0, 1.0, 10.0],))


@pytest.mark.parametrize(
    ("fn", "good", "bad"),
    [
        (lambda x, i: x[i], -3, 3),
        (lambda x, i: x[ab.stack([i, 0])], -3, -4),
        (lambda x, i: x.at[ab.stack([i, 0])].set(1), 2, 3),
        (lambda x, i: bind(indexing.update_slice, x, x[:1], i, steps=(1,), mode="set"), 2, -2),
        (lambda x, i: bind(indexing.slice_, x, 0, i, steps=(1,)), 3, -1),
        (lambda x, i: bind(layout.reshape, x, i), 3, -1),
        (lambda x, i: ab.floor_divide(x, i), 1, 0),
        (lambda x, i: List.empty(TensorType(x.dtype, ())).set(1, x[0]).get(i), 1, 0),
        (lambda x, i: List.empty().set(i, x).length(), 1, -1),
    ],
)
def test_what_fails_in_anabranch_fails_in_the_file(export, fn, good, bad):
    x = np.array([4, 5, 6])
    run, computation = export(fn, x, good)
    assert_same(np.asarray(run(x, good)[0]), np.asarray(computation(x, np.int64(good))), "result")
    with pytest.raises(ab.ExecutionError):
        computation(x, np.int64(bad))
    with pytest.raises(ab.ExecutionError):
        run(x, bad)


def test_a_check_is_kept_though_nothing_uses_it(export):
    def program(n):
        def step(i, carry):
            ab.cond(i > 2, lambda: ab.check(i < 5, "trip {} is too late", i), lambda: None)
            return carry

        ab.fori_loop(0, n, step, ())
        return n

    run, _ = export(program, 0)
    assert run(5) == [5]
    with pytest.raises(ab.ExecutionError, match=r"(?s)trip.*5.*is too late"):
        run(6)


def test_prints_keep_their_order(export, capfd):
    def program(n):
        ab.print("start {}")
        ab.fori_loop(0, n, lambda i, _: ab.print("trip", i), None)
        ab.print("end", n)
        return n

    export(program, 0)[0](2)
    assert capfd.readouterr().out.splitlines()[-4:] == ["start {}", "trip 0", "trip 1", "end 2"]


def test_inputs_are_named_after_parameters_and_variables_are_frozen(consumer, tmp_path):
    scale = ab.Variable(np.float32(2))

    def program(state, _bias, output_0):
        return state["h"][0] * scale + _bias, output_0

    one = np.float32(1)
    computation = ab.function(program).trace({"h": [one]}, one, one)
    scale.assign(np.float32(5))
    write_graphdef(computation, tmp_path / "graph.pbtxt")

    assert (tmp_path / "graph.pbtxt").read_text().startswith("node {")
    feeds = {"state_h_0:0": 3, "input_bias:0": 1, "output_0_1:0": 7}
    assert consumer(tmp_path / "graph.pbtxt")(["output_0:0", "output_1:0"], feeds) == [16, 7]


def test_tensors_may_be_given_any_of_tensorflows_names(consumer, tmp_path):
    computation = ab.function(lambda x, y: (x + y, x - y, x, x * y)).trace(1.0, 1.0)
    outputs = ["split:2", "split:0", "a/in:1", "AddV2"]
    write_graphdef(computation, tmp_path / "graph.pb", ["a/in:1", "Sub:0"], outputs)
    found = consumer(tmp_path / "graph.pb")([*outputs[:3], "AddV2:0"], {"a/in:1": 5, "Sub:0": 2})
    assert found == [7, 3, 5, 10]


def test_a_weight_is_stored_once_however_many_functions_read_it(tmp_path):
    weights = ab.constant(np.ones((50, 50)))

    def program(x, n):
        ab.check(n > 0, "no trips")
        x = ab.fori_loop(0, n, lambda _, x: weights @ x, weights @ x)
        return ab.cond(n > 1, lambda: weights @ x, lambda: x)

    write_graphdef(ab.function(program).trace(np.ones((50, 1)), 1), tmp_path / "graph.pb")
    assert (tmp_path / "graph.pb").stat().st_size < 1.3 * weights.numpy().nbytes
    ops = {node.op for node in read_model(tmp_path / "graph.pb").nodes}
    assert {"StatelessWhile", "StatelessIf", "Assert"} <= ops


def test_an_assigned_variable_lasts_between_runs_that_succeed(export):
    total, table = ab.Variable(np.arange(20)), ab.constant([1, 2])

    def program(i):
        before = total.read_value()
        total.assign_add(1)
        return before[19] * table[i]

    run, _ = export(program, 0)
    assert [run(0), run(1)] == [[19], [40]]
    with pytest.raises(ab.ExecutionError):
        run(2)
    assert run(0) == [21]


def test_a_refusal_names_the_cause_and_leaves_no_file(tmp_path):
    pick = ab.function(lambda x, i: bind(indexing.gather, x, *[i] * 8, wrap=False))
    with pytest.raises(ab.UnsupportedError, match=r"(?s)more than 7 axes.*test_graphdef_export"):
        write_graphdef(pick.trace(np.ones([2] * 8), np.zeros(3, int)), tmp_path / "graph.pb")
    assert not list(tmp_path.iterdir())
