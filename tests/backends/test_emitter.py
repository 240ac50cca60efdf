import operator

import numpy as np
import pytest

from anabranch.backends.llvm.emit.emitter import BOOL, F32, F64, I32, I64, PTR, Module, Type
from anabranch.backends.llvm.targets.target import host
from helpers.llvm import run

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
ARITHMETIC = [operator.add, operator.sub, operator.mul]
BITS = [operator.and_, operator.or_, operator.xor]


def samples(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([0, 1.5, -2, np.nan, np.inf, 3, 1e30, 7], dtype)
    return np.array([0, 1, -1, 2, 100, -128, 127, 7]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint8", "uint32"])
@pytest.mark.parametrize("lanes", [1, 8])
def test_operators_agree_with_numpy(dtype, lanes):
    a, type = samples(dtype), Type.of(dtype, lanes)
    b = np.roll(a, 3)
    ops = COMPARISONS + ARITHMETIC + ([operator.truediv] if type.is_float else BITS)
    cases = [(op, constant) for op in ops for constant in (None, 0, 1, 3)]
    out = np.zeros((len(cases) + 2, 2, 8), dtype)

    def build(f, a, b, out):
        with f.loop(0, 8, lanes) as i:
            x, y = f.load(a, type, i), f.load(b, type, i)
            pairs = [(op, y if constant is None else constant) for op, constant in cases]
            for row, (op, other) in enumerate([*pairs, (f.minimum, y), (f.maximum, 3)]):
                f.store(out, f.cast(op(x, other), type), i + 16 * row)
                f.store(out, f.cast(op(other, x), type), i + 16 * row + 8)

    run(build, a, b, out)
    with np.errstate(all="ignore"):
        for row, (op, constant) in enumerate([*cases, (np.minimum, None), (np.maximum, 3)]):
            other = b if constant is None else constant
            np.testing.assert_array_equal(out[row], [op(a, other), op(other, a)], str(op))


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize("dtype", ["bool", "int16", "float64"])
@pytest.mark.parametrize("lanes", [1, 4])
def test_masked_accesses_touch_only_their_lanes(dtype, lanes, optimise):
    source, type = (np.arange(12) % 5).astype(dtype), Type.of(dtype, lanes)
    copied, reversed_, spread = np.ones((3, 12), dtype)

    def build(f, source, copied, reversed_, spread, count):
        with f.loop(0, 12, lanes) as i:
            mask, indices = f.first_lanes(count - i, lanes), f.iota(I64.vector(lanes)) + i
            x = f.load(source, type, i, mask=mask)
            f.store(copied, x, i, mask=mask)
            f.store(reversed_, f.gather(source, type, count - 1 - indices, mask=mask, fill=1), i)
            f.scatter(spread, x, 2 * indices, mask=mask)

    run(build, source, copied, reversed_, spread, 6, optimise=optimise)
    assert copied.tolist() == [*source[:6], *[1] * 6]
    assert reversed_.tolist() == [*source[5::-1], *[1] * 6]
    assert spread[::2].tolist() == source[:6].tolist() and spread[1::2].all()


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8"])
def test_reductions_keep_nan_and_sign(dtype):
    data, out = samples(dtype), np.zeros((2, 4), dtype)

    def build(f, data, out):
        for row, lanes in enumerate((3, 8)):
            for column, name in enumerate(("add", "mul", "min", "max")):
                f.store(out, f.reduce(name, f.load(data, Type.of(dtype, lanes))), 4 * row + column)

    run(build, data, out)
    with np.errstate(all="ignore"):
        for row, x in zip(out, (data[:3], data), strict=True):
            expected = [x.sum(dtype=dtype), x.prod(dtype=dtype), x.min(), x.max()]
            np.testing.assert_array_equal(row, expected)


def test_structured_control_flow_counts_collatz_steps():
    out = np.zeros(10, np.int64)

    def build(f, out, count):
        with f.loop(count, 0, -1) as start:
            n, steps = f.variable(I64, start), f.variable(I64, 0)
            with f.while_() as loop:
                loop.leave_unless(n.get() > 1)
                with f.if_(n.get() % 2 == 0):
                    n.set(n.get() // 2)
                with f.else_():
                    n.set(3 * n.get() + 1)
                steps.set(steps.get() + 1)
            f.store(out, steps.get(), start)
        with f.loop(0, 0):
            f.store(out, f.const(I64, -1))

    run(build, out, 9)
    assert out.tolist() == [0, 0, 1, 7, 2, 5, 8, 16, 3, 19]


def test_switch_phi_calls_constants_and_atomics():
    out = np.zeros(8)
    counter = np.array([5], np.int64)

    def build(f, out, counter, selector):
        arms, default, after = {1: f.block(), 4: f.block()}, f.block(), f.block()
        f.switch(selector, default, arms)
        for block in (*arms.values(), default):
            f.enter(block)
            f.branch(after)
        f.enter(after)
        x = f.phi(F64, (1.0, arms[1]), (27.0, arms[4]), (0.0, default))
        cube_root = f.module.external("cbrt", F64, [F64])
        table = f.address(f.module.constant_bytes(np.array([0.5, 2.5]).tobytes()))
        results = [
            f.call(cube_root, 8.0),
            f.call_pointer(f.address(cube_root), F64, x),
            f.load(table, F64, 1),
            f.atomic_update("add", counter, f.const(I64, 2)),
            f.compare_exchange(counter, 7, f.const(I64, 9))[1],
            f.with_overflow("mul", selector, 2**62)[1],
            f.cast(x * 1e30, I32, saturate=True),
            f.extract(f.shuffle(f.iota(F32.vector(4)), [3, 2]), 1),
        ]
        for position, result in enumerate(results):
            f.store(out, f.cast(result, F64), position)

    run(build, out, counter, 4)
    np.testing.assert_allclose(out, [2, 3, 2.5, 5, 1, 1, 2**31 - 1, 2], rtol=1e-15)
    assert counter[0] == 9


def test_functions_with_equal_text_are_one():
    module = Module(host())

    def scale(factor):
        f = module.function(F32, [F32])
        f.ret(f.params[0] * factor)
        return f.finish()

    assert scale(2) == scale(2) != scale(3)
    assert module.text().count("define") == 2


def test_mistakes_are_caught_while_building():
    module = Module(host())
    f = module.function(None, [F32, I64, BOOL, PTR])
    x, n, flag, _ = f.params
    with pytest.raises(TypeError, match="operands of types"):
        x + n
    with pytest.raises(TypeError, match="not a value"):
        n * 0.5
    with pytest.raises(TypeError, match="truth value"):
        bool(flag)
    with pytest.raises(ValueError, match="identifier"):
        module.external('puts"(', None, [])


def test_an_integer_is_used_again_only_where_every_path_has_computed_it():
    def build(f, out):
        n = f.load(out, I64)
        assert (n * 2 * 3 == n * 6).known
        with f.if_(n > 9):
            f.store(out, n + 1, 1)
        with f.else_():
            f.store(out, (n + 1) * n, 1)
        with f.loop(0, n - 5):
            f.store(out, n + 2, 2)
        with f.while_() as loop:
            loop.leave_if(n > 0)
            f.store(out, n + 3, 2)
        f.store(out, (n + 1) * n + (n + 2) + (n + 3), 3)

    out = np.array([5, 0, 0, 0])
    run(build, out)
    assert out.tolist() == [5, 30, 0, 45]
