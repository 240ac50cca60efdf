"""The public derivatives: their arguments, results and refusals."""

import dataclasses
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anabranch as ab
from anabranch import arrays


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    activation: object = ab.tanh


def test_gradients_keep_the_structure_and_dtypes_of_their_arguments(compiled):
    def loss(params, x, scale=1.0):
        layer = params["layer"]
        y = layer.activation(layer.weight * x + layer.bias)
        return scale * ab.sum(y), {"count": ab.sum(y > 0)}

    params = {"layer": Layer(np.float32([0, 0]), 0.0), "unused": [np.ones(3)], "none": None}
    both = ab.value_and_grad(compiled(loss), argnums=(0, -1), has_aux=True)
    (value, aux), (slopes, by_x) = both(params, np.float32([2, 3]))
    assert (value, aux["count"], slopes["none"], slopes["layer"].bias) == (0, 0, None, 2)
    assert_array_equal(slopes["layer"].weight, np.float32([2, 3]), strict=True)
    assert_array_equal(slopes["unused"][0], np.zeros(3), strict=True)
    assert_array_equal(by_x, np.float32([0, 0]), strict=True)
    slopes, _ = ab.grad(compiled(loss), has_aux=True)(params, np.float32([2, 3]), scale=4.0)
    assert slopes["layer"].bias == 8


def test_static_arguments_stay_static(compiled):
    f = compiled(lambda x, axis: ab.sum(ab.max(x, axis=axis)), static_argnames="axis")
    assert_array_equal(ab.grad(f)(np.array([[1.0, 2], [3, 4]]), 1), [[0, 1], [0, 1]])


def test_each_new_gradient_sees_the_captured_values_of_its_time():
    scale = np.array(2.0)

    def f(x):
        return scale * x

    assert ab.grad(f)(1.0) == 2
    scale[...] = 3
    assert ab.grad(f)(1.0) == 3


def test_a_captured_variable_is_a_live_constant(compiled):
    v = ab.Variable(2.0)
    slope = ab.grad(compiled(lambda x: v * v * x))
    assert slope(1.0) == 4
    v.assign(3.0)
    assert slope(1.0) == 9
    assert ab.grad(compiled(lambda x: x * v))(v) == 3


def test_an_inner_derivative_does_not_confuse_the_outer_variable(compiled):
    assert ab.grad(compiled(lambda x: x * ab.grad(lambda y: x + y)(x)))(1.0) == 1
    assert ab.grad(compiled(lambda x: ab.jvp(lambda y: x * y * y, (x,), (1.0,))[1]))(3.0) == 12


def test_jvp_and_vjp(compiled, capsys):
    v = ab.Variable(2.0)

    def f(x, n):
        ab.print("ran")
        return {"y": v * x * n, "n": n + 1}, x + 1

    out, tangent, aux = ab.jvp(compiled(f), (np.ones(2), 3), (np.array([1.0, 2]), 0), has_aux=True)
    assert_array_equal([out["y"], tangent["y"], aux], [[6, 6], [6, 12], [2, 2]])
    assert (out["n"], tangent["n"]) == (4, 0)

    x = np.ones(2)
    out, pullback, aux = ab.vjp(compiled(f), x, 3, has_aux=True)
    v.assign(100.0)
    for cotangent in [1.0, 0.0], [0.0, 2.0]:
        by_x, by_n = pullback({"y": np.array(cotangent), "n": None})
        assert_array_equal(by_x, 6 * np.array(cotangent))
        assert by_n == 0
    assert capsys.readouterr().out == "ran\nran\n"


def test_a_pullback_may_be_called_in_a_loop_or_a_vmap(compiled):
    def rows(x):
        _, pullback = ab.vjp(lambda x: ab.while_loop(lambda y: y[0] < 9, lambda y: y * x, x), x)
        return ab.vmap(pullback)(ab.eye(2))[0], ab.map_fn(pullback, ab.eye(2))[0]

    assert_array_equal(compiled(rows)(np.array([3.0, 5.0])), [np.diag([6, 10])] * 2)


@pytest.mark.parametrize("rows", [1, 9], ids=["by rows", "by columns"])
def test_jacobian_blocks(compiled, rows):
    matrix = np.arange(rows * 2.0).reshape(rows, 2)
    f = compiled(lambda x, s: ({"y": s * (matrix @ x), "s": s * s}, "aux"))
    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    blocks, aux = ab.jacobian(f, argnums=(0, 1), has_aux=True)(x, 3.0)
    assert_array_equal(blocks["y"][0], 3 * np.einsum("ik,jl->ijkl", matrix, np.eye(2)))
    assert_array_equal(blocks["y"][1], matrix @ x)
    assert_array_equal(blocks["s"][0], np.zeros((2, 2)), strict=True)
    assert (blocks["s"][1], aux) == (6, "aux")


def test_hessian_for_any_size(compiled):
    signature = [ab.TensorSpec((None,), ab.float64)]
    curvature = compiled(
        ab.hessian(lambda x: ab.sum(x[1:] * x[:-1] ** 2)), input_signature=signature
    )
    assert_array_equal(curvature(np.array([1.0, 2, 3])), [[4, 2, 0], [2, 6, 4], [0, 4, 0]])
    assert curvature(np.zeros(0)).shape == (0, 0)


def test_what_cuts_a_derivative(compiled):
    def f(x):
        held = ab.stop_gradient({"x": x})["x"]
        bits = arrays.bitcast(arrays.bitcast(x, np.dtype("int64")), x.dtype)
        return x * held * bits

    assert ab.grad(compiled(f))(np.float64(3)) == 9
    assert ab.hessian(compiled(f))(np.float64(3)) == 0


def test_float32_in_the_middle_and_ties(compiled):
    def f(x):
        return ab.astype(ab.sum(ab.astype(x, ab.float32) ** 2), ab.float64) + ab.max(x)

    assert_array_equal(ab.grad(compiled(f))(np.array([1.0, 1.0, 0.5])), [2.5, 2.5, 1], strict=True)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: ab.grad(3), TypeError, "needs a function"),
        (lambda: ab.grad(ab.sin, argnums="0"), TypeError, "argnums must be"),
        (lambda: ab.grad(ab.sin, argnums=1)(1.0), TypeError, "asks for argument 1"),
        (lambda: ab.grad(ab.sin, argnums=(0, 0))(1.0), ValueError, "twice"),
        (lambda: ab.grad(lambda p: p[0])((1.0, 2)), TypeError, r"argument 0\[1\] .* is int64"),
        (lambda: ab.grad(ab.sin)(np.ones(2)), TypeError, r"returns float64\[2\]"),
        (lambda: ab.grad(lambda x: (x, x))(1.0), TypeError, r"returns \(tensor, tensor\)"),
        (lambda: ab.grad(ab.sin, has_aux=True)(1.0), TypeError, r"must return \(result, aux\)"),
        (lambda: ab.jacobian(lambda x: x > 0)(1.0), TypeError, "the result is bool"),
        (lambda: ab.jvp(ab.sin, 1.0, 1.0), TypeError, "must be tuples"),
        (lambda: ab.jvp(ab.sin, (1.0,), (1.0, 1.0)), TypeError, "wrong structure"),
        (lambda: ab.jvp(ab.sin, (np.ones(2),), (np.ones(3),)), ValueError, r"must be float64\[2\]"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@ab.custom_jvp
def softplus(x):
    return ab.log(1 + ab.exp(x))


@softplus.defjvp
def softplus_jvp(primals, tangents):
    return softplus(*primals), tangents[0] * ab.sigmoid(*primals)


@functools.partial(ab.custom_vjp, nondiff_argnums=(0,))
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(lambda limit, x: (x, None), lambda limit, _, d: (ab.clip(d, -limit, limit),))


def test_a_forward_rule_serves_every_mode_and_order(compiled):
    def f(x):
        return ab.fori_loop(0, 2, lambda i, total: total + softplus(x), 0.0)

    def derivatives(x):
        return ab.jvp(f, (x,), (1.0,))[1], ab.grad(f)(x), ab.grad(ab.grad(f))(x), ab.hessian(f)(x)

    found = ab.vmap(compiled(derivatives))(np.array([0.0, 1000.0]))
    assert_array_equal(found, [[1, 2], [1, 2], [0.5, 0], [0.5, 0]])
    assert_allclose(softplus(0.0), np.log(2))


def test_a_method_may_have_a_rule():
    class Rounder:
        slope = 7.0

        @functools.partial(ab.custom_jvp, nondiff_argnums=(0,))
        def apply(self, x):
            return ab.round(x)

        @apply.defjvp
        def straight_through(self, primals, tangents):
            return self.apply(*primals), self.slope * tangents[0]

    assert_array_equal(ab.value_and_grad(Rounder().apply)(1.2), (1, 7))


def test_a_rule_may_apply_its_function_to_the_tangent(compiled):
    @ab.custom_jvp
    def tripled(x):
        return ab.fori_loop(0, 3, lambda _, total: total + x, 0 * x)

    tripled.defjvps(lambda d, out, x: 2 * tripled(d))
    assert ab.grad(compiled(tripled))(1.0) == 6


def test_a_backward_rule_holds_in_loops_maps_and_checkpoints(compiled):
    def f(x, limit):
        return ab.fori_loop(0, 3, lambda _, y: 10 * clip_gradient(limit, y), x)

    def slopes(xs, limit):
        batched = ab.grad(lambda xs: ab.sum(ab.vmap(f, in_axes=(0, None))(xs, limit)))(xs)
        return ab.grad(f)(xs[0], limit), ab.grad(ab.checkpoint(f))(xs[0], 20.0), batched[1]

    assert_array_equal(compiled(slopes)(np.ones(2), 50.0), [50, 20, 50])


def test_a_backward_rule_with_structures_and_a_second_derivative(compiled):
    @ab.custom_vjp
    def product(pair, unused=1.0):
        return {"p": pair[0] * pair[1], "q": pair[0]}

    def backward(saved, d):
        (a, b), factor = saved
        return (factor * d["p"] * b + d["q"], d["p"] * a), None

    product.defvjp(lambda pair, unused: (product(pair), (pair, 10)), backward)
    f = compiled(lambda x: product((x[0], x[1]))["p"])
    assert_array_equal(ab.grad(f)(np.array([2.0, 3.0])), [30, 2])
    assert_array_equal(ab.hessian(f)(np.array([2.0, 3.0])), [[0, 10], [1, 0]])


def test_rules_may_close_over_values_of_the_trace(compiled):
    def reverse_gradient(x, strength):
        identity = ab.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (identity(x), None), lambda _, d: (-strength * d,))
        return identity(x)

    def scaled(x, factor):
        f = ab.custom_jvp(lambda x: factor * x)
        f.defjvp(lambda xs, ds: (f(*xs), 10 * factor * ds[0]))
        return f(x)

    def f(x, a):
        return ab.fori_loop(1, 3, lambda i, y: scaled(reverse_gradient(y, a * i), a + i), x)

    assert ab.grad(compiled(f))(1.0, 2.0) == (-2 * 30) * (-4 * 40)
    with pytest.raises(TypeError, match="Pass that value as an argument"):
        ab.grad(compiled(scaled), argnums=1)(1.0, 2.0)


def with_jvp(rule):
    f = ab.custom_jvp(lambda x: x)
    f.defjvp(lambda primals, tangents: rule(*primals, *tangents))
    return f


def with_bwd(rule):
    f = ab.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, d: rule(d))
    return f


def halved_until_small(x, d):
    return x, ab.while_loop(lambda d: d > 1, lambda d: d / 2, d)


@pytest.mark.parametrize(
    "f, error, message",
    [
        (ab.custom_jvp(ab.sin), TypeError, "defjvp"),
        (ab.custom_vjp(ab.sin), TypeError, "defvjp"),
        (with_jvp(lambda x, d: d), TypeError, r"must return \(result, tangent\)"),
        (with_jvp(lambda x, d: ([x], [d])), TypeError, "differs from the function's own"),
        (with_jvp(lambda x, d: (x, d * d)), TypeError, "linear .* this multiply"),
        (with_jvp(halved_until_small), TypeError, "linear .* this loop"),
        (with_bwd(lambda d: d), TypeError, "must be a tuple"),
        (with_bwd(lambda d: (d, d)), TypeError, "wrong structure"),
        (with_bwd(lambda d: (ab.stack([d, d]),)), ValueError, r"must be float64\[\]"),
    ],
)
def test_a_faulty_rule_is_refused(f, error, message):
    with pytest.raises(error, match=message):
        ab.grad(f)(1.0)


def test_a_backward_rule_refuses_forward_mode():
    with pytest.raises(TypeError, match="reverse mode only"):
        ab.jvp(lambda x: clip_gradient(1.0, x), (1.0,), (1.0,))


def doubling(tangent):
    """2 * x, with `tangent(x, d)` for its rule."""
    f = ab.custom_jvp(lambda x: 2 * x)
    f.defjvp(lambda primals, tangents: (2 * primals[0], tangent(primals[0], tangents[0])))
    return f


def overwriting(x, d):
    for i in range(len(x)):
        x = x.at[i].set(2 * d[i])
    return x


def summed_in_a_loop(x, d):
    return ab.fori_loop(0, 2, lambda _, total: total + d, ab.zeros_like(x))


@pytest.mark.parametrize(
    "tangent", [lambda x, d: x, lambda x, d: 2 * d + 1, lambda x, d: ab.where(x > 1, x, d)]
)
@pytest.mark.parametrize("around", [lambda f: f, ab.vmap, ab.checkpoint])
def test_a_rule_with_a_term_that_has_no_tangent_is_refused(tangent, around, engine):
    f = around(doubling(tangent))
    with pytest.raises(TypeError, match="not multiplied by any"):
        ab.grad(ab.function(lambda x: ab.sum(f(x)), engine=engine))(np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    ("tangent", "slope", "is_checked"),
    [
        (lambda x, d: ab.zeros_like(x), 0, False),
        (lambda x, d: 0 * x, 0, False),
        (lambda x, d: ab.where(x > 0, d, 0) * x / (x / 2), 2, False),
        (lambda x, d: ab.linalg.solve(ab.eye(2) * x / (2 * x), d), 2, False),
        (summed_in_a_loop, 2, False),
        (overwriting, 2, True),
        (lambda x, d: 2 * d + (x - x), 2, True),
    ],
)
def test_a_term_that_is_zero_is_allowed(tangent, slope, is_checked, engine):
    f, x = doubling(tangent), np.array([1.0, 2.0])
    gradient = ab.grad(ab.function(lambda x: ab.sum(f(x)), engine=engine))
    np.testing.assert_allclose(gradient(x), [slope, slope])
    assert ("require" in str(gradient.trace(x))) == is_checked
