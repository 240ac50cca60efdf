"""Walks the registry: each primitive's derivative, in both modes and to second order."""

import numpy as np
import pytest

import anabranch as ab
from anabranch import arrays
from anabranch.arrays.effects import require
from anabranch.ir.primitive import PRIMITIVES
from anabranch.primitives.derivatives import Partials
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import bind, unwrap
from anabranch.tracing.shapes import broadcast_to, sizes
from anabranch.tracing.staging import stage_call, stage_map, trace_program
from helpers.derivatives import check_derivatives

rng = np.random.default_rng(1)
VECTOR, MATRIX, CUBE = (rng.uniform(0.2, 0.8, shape) for shape in [(4,), (3, 4), (2, 3, 4)])
REPEATED = np.array([2, 0, 2, -1])
WITH_ZEROS = np.array([[0.0, 2.0, 3.0], [0.0, 0.0, 4.0], [1.5, -2.0, 0.5]])

GIVES_NO_FLOAT = {
    "true_positions",
    *("not", "and", "or", "xor", "shift_left", "shift_right"),
    *("equal", "not_equal", "less", "less_equal"),
    *("size", "iota", "checked_index", "arg_reduce", "argsort", "list_length", "list_has"),
    *("check", "print", "add_fits", "subtract_fits", "multiply_fits"),
}
# Finite differences do not apply: test_transforms.py checks these.
CUTS_THE_DERIVATIVE = {"stop_gradient", "bitcast", "true_divide"}


def run(name, *operands, **attrs):
    return bind(PRIMITIVES[name], *operands, **attrs)


def unary(name, shift=0.0, **attrs):
    return (lambda x: run(name, x, **attrs) * x), [VECTOR + shift]


def binary(name):
    """Arrays and scalars meet on either side."""

    def f(x, y, s):
        return [run(name, a, b) for a, b in [(x, y), (s, y), (x, s), (s, s * s)]]

    return f, [VECTOR, MATRIX[0] * 0.7, 0.45]


def powers(x):
    return [x**exponent for exponent in (0.0, 1.0, 2.0, 3.0, np.array([0.0, 1.0, 2.0]))]


def slices(x):
    start = ab.argmax(x[0])
    tiles = x[:, :1] * x[:, 3:] + x[:, 1:3]
    return x[1:, ::2], x[::-1, 3:0:-2], x[1:1], tiles, ab.dynamic_slice(x, (0, start), (2, 2))


def updates(x, u):
    place = ab.argmax(u)
    return x.at[1].set(u), x.at[::-1, place].add(u[:3]), x.at[::2, 1::2].set(u[0] * u[2:])


def scatters(mode):
    def f(x, u):
        rows = arrays.scatter(x, [REPEATED], ab.stack([u, 2 * u, u * u, 1 - u]), mode, wrap=True)
        return rows, arrays.scatter(x, [REPEATED, np.array([1, 1, 1, 0])], u, mode, wrap=True)

    return f, [MATRIX, VECTOR]


def reductions(kind, x):
    return (lambda x: [run("reduce", x, axes=a, kind=kind) for a in [(0,), (1,), (0, 1)]]), [x]


def running(kind, x):
    return (lambda x: [run("cumulate", x, axis=axis, kind=kind) for axis in (0, 1)]), [x]


def lists(x):
    items = List.empty().set(0, x).set(2, x * x).set(0, 3 * x).append(x[:2])
    shorter, holed = items.resize(3), items.clear(2).set(2, ab.sin(x))
    nested = List.empty().append(items).append(holed)
    return shorter.get(0) * shorter.get(0), holed.get(2), items.get(3), nested.get(1).get(0)


def summed_over_a_map(x, w):
    def body(index, totals):
        return [totals[0] + x[index] * w, ab.sum(x[index] * w * w)]

    return stage_map(sizes(x)[0], [w * w], body)


ONE_OPERAND = [
    *("negative", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "atanh"),
    *("erf", "erfc", "lgamma"),
]
TWO_OPERANDS = [
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder"),
    *("atan2", "hypot", "maximum", "minimum"),
]
KINDS = "sum", "prod", "max", "min"
SAMPLES = {
    **{name: [unary(name)] for name in ONE_OPERAND},
    **{name: [unary(name, -0.5)] for name in ("abs", "sign", "floor", "ceil", "trunc")},
    **{name: [binary(name)] for name in TWO_OPERANDS},
    "round": [unary("round", 2)],
    "acosh": [unary("acosh", 1)],
    "polygamma": [unary("polygamma", 1, order=1)],
    "pow": [binary("pow"), (powers, [[0.0, 0.0, -2.0]])],
    "copysign": [(lambda x, y: run("copysign", x, y), [[1, 2, -3, -4], [1, -1, 1, -1]])],
    "strong_zero": [(lambda x, y: run("strong_zero", x, x * y), [[0.0, 2.0], [3.0, 4.0]])],
    "select": [
        (lambda x, s: [ab.where(x > 0.5, x * x, s), ab.where(s > 0, s, x)], [VECTOR, 0.3]),
    ],
    "convert": [(lambda x: x * ab.astype(ab.astype(9 * x, ab.int32), ab.float64), [VECTOR])],
    "require": [(lambda x: require(x > 0, x * x, "negative"), [VECTOR])],
    "broadcast": [
        (lambda x, y: [broadcast_to(x, (2, 3, 4)), x * y], [MATRIX[:, :1], MATRIX]),
        (lambda x, y: x * y, [VECTOR[:1], VECTOR]),
    ],
    "reshape": [(lambda x: ab.reshape(x, (4, -1)), [CUBE])],
    "transpose": [(lambda x: ab.permute_dims(x, (1, 2, 0)), [CUBE])],
    "concat": [(lambda x, y: ab.concat([x, y, np.ones((3, 2)), x], axis=1), [MATRIX, WITH_ZEROS])],
    "windows": [
        (lambda x: run("windows", x, 2, axis=1, width=2, stride=1, dilation=2), [MATRIX]),
        (lambda x: run("windows", x, 2, axis=0, width=2, stride=2, dilation=1), [MATRIX.T]),
    ],
    "slice": [(slices, [MATRIX])],
    "update_slice": [(updates, [MATRIX, VECTOR])],
    "gather": [(lambda x: [x[REPEATED], x[REPEATED, REPEATED[::-1]]], [MATRIX])],
    "scatter": [scatters(mode) for mode in ("set", "add", "mul", "min", "max")],
    "reduce": [*(reductions(kind, MATRIX) for kind in KINDS), reductions("prod", WITH_ZEROS)],
    "cumulate": [*(running(kind, MATRIX) for kind in KINDS), running("prod", WITH_ZEROS)],
    "matmul": [(lambda a, b: [a @ ab.matrix_transpose(a), (a @ b)[1:]], [CUBE, MATRIX.T])],
    "sort": [(lambda x: run("sort", x, stable=False), [MATRIX])],
    "partition": [(lambda x: run("partition", x, np.array([1]), places=False), [MATRIX])],
    "case": [(lambda x: ab.cond(x[0] > 0, lambda: x * x[1], lambda: x[:2]), [VECTOR])],
    "loop": [(lambda x, y: ab.scan(lambda c, r: (ab.sin(c * r), c), x, y), [VECTOR, MATRIX])],
    "map": [(summed_over_a_map, [MATRIX, VECTOR])],
    "call": [(lambda x, y: stage_call([x], lambda p: [p[0] * y, p[0]]), [VECTOR, VECTOR**2])],
    "list_get": [(lists, [VECTOR])],
}
WITH_LIST_GET = {"list_empty", "list_set", "list_resize", "list_clear"}
CASES = [
    pytest.param(name, *sample, id=f"{name}-{number}")
    for name, samples in SAMPLES.items()
    for number, sample in enumerate(samples)
]
# Native code for these is one table row each, so that they share a compilation.
ELEMENTWISE = [case for case in CASES if PRIMITIVES[case.values[0]].elementwise]
OTHERS = [case for case in CASES if case not in ELEMENTWISE]


def test_every_primitive_that_gives_floats_has_a_derivative_and_a_sample():
    own = {name for name, p in PRIMITIVES.items() if p.infer.__module__.startswith("anabranch")}
    own -= {"collective", "send", "receive"}  # the first refuses; the others come after transforms
    own -= {"callback", "external", "external_effect"}  # they refuse
    own -= {"special"}  # tests/arrays/numpy has a sample of each function
    own -= {"complex", "real", "imag"}  # they are split into real parts before any derivative
    own -= {"composite"}  # each kind is tested where it is defined
    own -= {"subroutine"}  # it comes after transforms too
    assert own == {*SAMPLES, *WITH_LIST_GET, *GIVES_NO_FLOAT, *CUTS_THE_DERIVATIVE}
    for name in own - GIVES_NO_FLOAT - {"case", "loop", "map", "call"}:
        assert PRIMITIVES[name].derivative is not None, name


def test_each_sample_uses_its_primitive():
    for name, f, args in (case.values for case in CASES):
        types = [unwrap(np.asarray(arg, float)).type for arg in args]
        program = trace_program(lambda params, f=f: ab.tree.leaves(f(*params)), types)
        used = {node.primitive.name for node in program.region.walk()}
        assert used >= {name, *(WITH_LIST_GET if name == "list_get" else ())}


def test_a_rule_names_only_what_it_can_be_given():
    for primitive in PRIMITIVES.values():
        if isinstance(primitive.derivative, Partials):
            for at in range(len(primitive.derivative.rules)):
                assert set(primitive.derivative.reads(at)) <= {"out", "x", "y", "order"}


@pytest.mark.parametrize("name, f, args", ELEMENTWISE)
def test_elementwise_derivative(name, f, args):
    check_derivatives(f, args, "reference")


@pytest.mark.parametrize("engine, any_size", [("native", False), ("reference", True)])
def test_elementwise_derivatives_together(engine, any_size):
    samples = [case.values[1:] for case in ELEMENTWISE]

    def everything(*xs):
        remaining = iter(xs)
        return [f(*(next(remaining) for _ in args)) for f, args in samples]

    arguments = [arg for _, args in samples for arg in args]
    check_derivatives(everything, arguments, engine, order=1, any_size=any_size)


@pytest.mark.parametrize("name, f, args", OTHERS)
def test_derivative(name, f, args, engine):
    check_derivatives(f, args, engine, order=2 if engine == "reference" else 1)


@pytest.mark.parametrize("name, f, args", OTHERS)
def test_derivative_for_any_size(name, f, args):
    check_derivatives(f, args, "reference", order=1, any_size=True)
