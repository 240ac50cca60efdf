"""Graphs with state and control that TensorFlow builds here and now, in both of its styles."""

import re

import numpy as np
import pytest

import anabranch as ab

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1
pytestmark = pytest.mark.peers


def with_gradient(y, x):
    return [y, tf.convert_to_tensor(tf.gradients(tf.reduce_sum(tf.sin(y)), x)[0])]


def nested_scans(x):
    def outer(state, row):
        return tf.tanh(state + tf.scan(lambda total, item: total * item + 1, row * state))

    return with_gradient(tf.scan(outer, x, tf.ones(3)), x)


def maps_three_deep(x):
    def inner(row):
        return tf.map_fn(lambda item: tf.reduce_sum(tf.map_fn(tf.sin, row * item)), row)

    return with_gradient(tf.map_fn(inner, x), x)


def unlike_branches_in_a_loop(x):
    def body(i, y):
        def loop():
            step = lambda j, z: (j + 1, tf.sin(z) * tf.reduce_sum(x))  # noqa: E731
            return tf.while_loop(lambda j, _: j < i, step, (0, y))[1]

        def product():
            return y * tf.reduce_mean(tf.matmul(x, x, transpose_b=True)) + tf.gather(x, 0)

        return i + 1, tf.reshape(tf.cond(tf.equal(i % 2, 1), loop, product), tf.shape(y))

    start = (0, tf.cos(x))
    return with_gradient(tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, start)[1], x)


def scan_in_a_branch(x):
    def scanned():
        return tf.scan(lambda total, row: tf.tanh(total) * row, x)

    return with_gradient(tf.cond(tf.shape(x)[0] > 2, scanned, lambda: x * x), x)


def branches_of_a_switch(x):
    branches = [lambda: x * tf.reduce_sum(x), lambda: tf.exp(x)[::-1], lambda: x / tf.norm(x)]
    return with_gradient(tf.switch_case(tf.shape(x)[0] % 3, branches), x)


def array_in_bulk(x):
    rows = tf.shape(x)[0]
    array = tf.TensorArray(tf.float32, rows + 1, element_shape=[3], clear_after_read=False)
    array = array.scatter(tf.range(rows)[::-1], x)
    pieces = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, rows - 1])
    y = array.read(0) * array.gather([0, 0]) + tf.reduce_sum(pieces.concat() ** 2)
    return [*with_gradient(y, x), array.stack(), array.size()]


def growing_array(x):
    def body(i, array):
        keep = lambda: array.write(array.size(), x[: i + 1])  # noqa: E731
        return i + 1, tf.cond(tf.reduce_sum(x[i]) > -1, keep, lambda: array)

    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False).write(0, x)
    return [tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].concat()]


def folds_and_assertions(x):
    checks = [
        tf.debugging.assert_less(x, 100.0, message="too large"),
        tf.debugging.assert_rank(x, 2),
        tf.debugging.assert_equal(tf.shape(x)[1], 3),
    ]
    with tf.control_dependencies(checks):
        folded = tf.foldr(lambda total, row: total * 0.5 + row, x) * tf.foldl(tf.maximum, x)
    sign = tf.case(
        [(x[0, 0] > 0, lambda: 1.0), (x[0, 0] < 0, lambda: -1.0)],
        exclusive=True,
        default=lambda: 0.0,
    )
    return with_gradient(folded * sign, x)


def recurrent_gradient(x):
    kernel = tf.constant(np.linspace(-1, 1, 15, dtype="f4").reshape(5, 3)[:, :2])

    def body(t, state, outputs):
        state = tf.tanh(tf.matmul(tf.concat([x[t][None], state], 1), kernel) + 0.1)
        return t + 1, state, outputs.write(t, state)

    steps = tf.shape(x)[0]
    start = 0, tf.zeros([1, 2]), tf.TensorArray(tf.float32, steps)
    y = tf.while_loop(lambda t, *_: t < steps, body, start, maximum_iterations=4)[2].stack()
    return with_gradient(y, x) + with_gradient(y * 2, kernel)


@pytest.fixture(params=["v1", "v2"])
def style(request):
    (v1.disable_control_flow_v2 if request.param == "v1" else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


def sessions(graph, tmp_path):
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return [ab.load(tmp_path / "graph.pb", engine) for engine in ("reference", "native")]


def assert_same(ours, theirs, fetches, feeds):
    expected = theirs.run(fetches, feeds)
    for session in ours:
        for found, wanted in zip(session.run(fetches, feeds), expected, strict=True):
            if wanted is not None:
                np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize(
    "build",
    [
        nested_scans,
        maps_three_deep,
        unlike_branches_in_a_loop,
        scan_in_a_branch,
        branches_of_a_switch,
        array_in_bulk,
        growing_array,
        folds_and_assertions,
        recurrent_gradient,
    ],
)
def test_control_flow_and_its_gradients(build, style, tmp_path):
    with tf.Graph().as_default() as graph:
        fetches = [y.name for y in build(v1.placeholder(tf.float32, [None, 3], "x"))]
    ours, theirs = sessions(graph, tmp_path), v1.Session(graph=graph)
    for rows in 3, 1, 2, 5, 4:  # the last two run in the program for any number of rows
        x = np.random.default_rng(rows).uniform(-1, 1, (rows, 3)).astype("f4")
        assert_same(ours, theirs, fetches, {"x:0": x})


def test_a_second_derivative_through_a_loop(tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], "x")
        step = lambda i, y: (i + 1, tf.cond(i < 2, lambda: tf.sin(y) * x, lambda: y * y))  # noqa: E731
        first = with_gradient(tf.while_loop(lambda i, _: i < 3, step, (0, x))[1], x)[1]
        fetches = [y.name for y in with_gradient(first, x)]
    assert_same(sessions(graph, tmp_path), v1.Session(graph=graph), fetches, {"x:0": [0.5, 1.5]})


OPTIMIZERS = {
    "descent": lambda: v1.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: v1.train.MomentumOptimizer(0.1, 0.9),
    "nesterov": lambda: v1.train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adagrad": lambda: v1.train.AdagradOptimizer(0.1),
    "adadelta": lambda: v1.train.AdadeltaOptimizer(1.0, epsilon=1e-2),
    "rms_prop": lambda: v1.train.RMSPropOptimizer(0.1, momentum=0.5),
    "centered": lambda: v1.train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
    "ftrl": lambda: v1.train.FtrlOptimizer(0.1, -0.4, 0.1, 0.3, 0.2),
    "shrinking": lambda: v1.train.FtrlOptimizer(0.1, l2_shrinkage_regularization_strength=0.1),
    "proximal": lambda: v1.train.ProximalGradientDescentOptimizer(0.1, 0.5, 0.2),
    "proximal_adagrad": lambda: v1.train.ProximalAdagradOptimizer(0.1, 0.1, 0.5, 0.2),
    "adam": lambda: v1.train.AdamOptimizer(0.1),
}


@pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])
def test_training_and_updates_of_variables(resource, tmp_path):
    start = np.arange(1, 7, dtype="f4").reshape(3, 2)
    rows, points, values = [2, 0, 2], [[0, 1], [2, 0]], start[::-1] / 2
    updates = [
        *(
            lambda w, make=make, part=part: make().minimize(tf.sin(part(w)), var_list=[w])
            for make in OPTIMIZERS.values()
            for part in (tf.identity, lambda w: tf.gather(w, rows))
        ),
        *(
            lambda w, name=name: getattr(v1, f"scatter_{name}")(w, rows, values)
            for name in ("add", "sub", "mul", "div", "min", "max")
        ),
        *(
            lambda w, name=name: getattr(v1, f"scatter_nd_{name}")(w, points, [5.0, 7.0])
            for name in ("update", "add", "sub")
        ),
        lambda w: v1.scatter_update(w, [1], [[8.0, 9.0]]),
        lambda w: w[1:, ::-1].assign(values[:2]),
        lambda w: v1.assign_sub(w, tf.gather(w, rows)),
    ]
    with tf.Graph().as_default() as graph:
        variables = [v1.Variable(start, use_resource=resource) for _ in updates]
        counter = v1.Variable(0, use_resource=resource)
        steps = [update(w) for update, w in zip(updates, variables, strict=True)]
        step = tf.group(*steps, counter.count_up_to(3))
        init = v1.global_variables_initializer()
        reads = [tf.identity(w).name for w in (*variables, counter)]
        is_ready = v1.is_variable_initialized(counter).name
    ours, theirs = sessions(graph, tmp_path), v1.Session(graph=graph)
    for fetches in [is_ready], [init.name], [is_ready], *[[step.name], reads] * 3:
        assert_same(ours, theirs, fetches, {})
    for session in ours:
        with pytest.raises(ab.ExecutionError, match="limit of 3"):
            session.run(step.name)


def test_seeded_random_numbers_move_on_in_loops_and_between_runs(style, tmp_path):
    with tf.Graph().as_default() as graph:
        step = lambda i, total: (i + 1, total * 2 + tf.random.uniform([2], seed=1))  # noqa: E731
        y = tf.while_loop(lambda i, _: i < 3, step, (0, tf.zeros(2)), parallel_iterations=1)[1]
    ours, theirs = sessions(graph, tmp_path), v1.Session(graph=graph)
    for _ in range(3):
        assert_same(ours, theirs, [y.name], {})


def test_a_saved_module_that_prints_and_counts(tmp_path, engine, capfd):
    class Module(tf.Module):
        def __init__(self):
            self.calls, self.even, self.odd = tf.Variable(0), tf.Variable(1.0), tf.Variable(2.0)

        @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
        def __call__(self, x):
            for item in x:
                if self.calls.assign_add(1) % 2 == 0:
                    self.even.assign(self.even * item)
                else:
                    self.odd.assign_add(item)
            tf.print("calls:", self.calls)
            return {"y": self.even + self.odd}

    module = Module()
    tf.saved_model.save(module, str(tmp_path), signatures=module.__call__)
    serve = ab.load(tmp_path, engine).signatures["serving_default"]
    for x in [2.0, 3.0, 4.0], [], [5.0, 6.0]:
        assert serve(x=x)["y"] == module(tf.constant(x, tf.float32))["y"].numpy()
    assert re.findall(r"calls: (\d)\n", capfd.readouterr().err) == list("333355")  # each twice
