"""Arithmetic on Python's numbers gives what Python gives, or raises."""

import itertools
import math
import operator as op
import random

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays.python_numbers import binary, power_mod, unary
from anabranch.tracing.tensor import to_tensor, with_weakness
from helpers.effort import EFFORT
from helpers.exports import assert_agrees
from helpers.passes import names, only, rewritten, traced

BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor lt le eq ne gt ge"
MIN, MAX, MASK = -(2**63), 2**63 - 1, 2**64 - 1
SIGNED = [0, 1, -1, 2, -3, 62, 63, 64, 3037000500, 2**53 + 1, -(2**62), MAX, MIN]
UNSIGNED = [0, 5, 2**63, 2**63 + 2**11 + 1, MASK]
FLOATS = [0.5, -3.0, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, math.inf, math.nan]


class Number:
    """Gives a weak scalar the operators under test."""

    def __init__(self, x):
        self.x = with_weakness(to_tensor(x), True)

    def __pow__(self, other, modulus=None):
        if modulus is None:
            return Number(binary(op.pow, self.x, bare(other)))
        return Number(power_mod(self.x, bare(other), bare(modulus)))


def bare(x):
    return x.x if isinstance(x, Number) else x


for name in BINARY.split():
    fn = getattr(op, f"__{name}__")
    if name != "pow":
        setattr(Number, f"__{name}__", lambda a, b, fn=fn: Number(binary(fn, a.x, bare(b))))
    setattr(Number, f"__r{name}__", lambda a, b, fn=fn: Number(binary(fn, bare(b), a.x)))
for fn in op.neg, op.pos, op.abs, op.invert:
    setattr(Number, f"__{fn.__name__}__", lambda a, fn=fn: Number(unary(fn, a.x)))


def lifted(formula):
    return lambda *args: bare(formula(*map(Number, args)))


def outcome(fn, *args):
    try:
        found = fn(*args)
    except (ArithmeticError, ValueError, ab.UnsupportedError) as error:
        return error
    return found.item() if hasattr(found, "item") else found


def compile_all(compiled, formulas):
    """One program for all, as compiling takes longer than running. It takes a number first."""

    def program(number, *args):
        results = [ab.Variable(dtype(0)) for dtype in (np.bool_, np.int64, np.uint64, np.float64)]

        def branch(formula):
            found = lifted(formula)(*args)
            at = [result.dtype for result in results].index(found.dtype)
            results[at].assign(found)
            return at

        at = ab.switch_case(number, [lambda f=f: branch(f) for f in formulas])
        return at, [result.read_value() for result in results]

    def run(number, *args):
        at, results = function(number, *args)
        return results[int(at)]

    function = compiled(program)
    return run


def compare(compiled, sources, columns, may_raise=lambda source, expected, args: False):
    formulas = [eval(f"lambda {', '.join('xyz'[: len(columns)])}: {each}") for each in sources]
    run = compile_all(compiled, formulas)
    cases = list(itertools.product(*columns))
    if compiled.keywords["engine"] == "reference" and EFFORT == 1:
        cases = random.Random(0).sample(cases, min(len(cases), 20))
    for args in cases:
        dtypes = [np.uint64 if MASK in column else np.asarray for column in columns]
        arrays = [make(arg) for make, arg in zip(dtypes, args, strict=True)]
        for number, (source, formula) in enumerate(zip(sources, formulas, strict=True)):
            if ("**" in source or "<<" in source) and too_slow(formula, args):
                continue
            expected, found = outcome(formula, *args), outcome(run, number, *arrays)
            where = source, args, expected, found
            if isinstance(expected, Exception):
                assert isinstance(found, type(expected)) or may_raise(source, 0, args), where
            elif isinstance(found, Exception):
                assert isinstance(found, OverflowError | ab.UnsupportedError), where
                assert not MIN <= expected <= MAX or may_raise(source, expected, args), where
            elif "**" in source and isinstance(found, float):
                assert found == pytest.approx(expected, rel=1e-15, nan_ok=True), where
            else:
                assert repr(found) == repr(expected), where


class Modest(int):
    """Stops Python from working out an enormous number."""

    def __rpow__(self, base):
        return base ** int(self) if abs(self) < 200 else [][0]

    def __rlshift__(self, x):
        return x << int(self) if self < 200 else [][0]

    def __pow__(self, exponent, modulus=None):
        return pow(int(self), exponent, modulus) if modulus or abs(exponent) < 200 else [][0]

    def __lshift__(self, count):
        return int(self) << count if count < 200 else [][0]


def too_slow(formula, args):
    try:
        outcome(formula, *(Modest(x) if type(x) is int else x for x in args))
    except IndexError:
        return True
    return False


SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^"]
SYMBOLS += ["<", "<=", "==", "!=", ">", ">="]


def is_float_power(source, expected, args):
    return "**" in source and (isinstance(expected, float) or args[-1] < 0)


def test_every_operator_on_int64(compiled):
    sources = [f"x {symbol} y" for symbol in SYMBOLS] + ["-x", "+x", "abs(x)", "~x"]
    compare(compiled, sources, [SIGNED, SIGNED], is_float_power)


@pytest.mark.parametrize("columns", [(SIGNED, UNSIGNED), (UNSIGNED, SIGNED), (UNSIGNED, UNSIGNED)])
def test_every_operator_beside_uint64(compiled, columns):
    """A result is signed or unsigned for all values, so one that is negative may raise."""
    sources = [f"x {symbol} y" for symbol in SYMBOLS] + ["-x", "~x"]

    def may_raise(source, expected, args):
        return (expected < 0 and source[2:3] != "-") or "**" in source or args[1] > MAX

    compare(compiled, sources, columns, may_raise)


@pytest.mark.parametrize("number", [3, -1, MASK, 10**30] + [MIN, 2**63] * (EFFORT > 1))
def test_every_operator_with_a_constant(compiled, number):
    symbols = [s for s in SYMBOLS[:15] if abs(number) < 100 or s not in ("**", "<<", ">>")]
    sources = [f"x {s} ({number})" for s in symbols] + [f"({number}) {s} x" for s in SYMBOLS[:12]]

    def may_raise(source, expected, args):
        return is_float_power(source, expected, args) or (number > MAX and expected < 0)

    compare(compiled, sources, [SIGNED], may_raise)


@pytest.mark.parametrize("ints", [SIGNED, UNSIGNED])
def test_ints_compare_exactly_with_floats(compiled, ints):
    sources = [f"x {s} y" for s in SYMBOLS[12:]] + ["y < x", "x + y", "x * y", "x <= 2.0**63"]
    sources += ["y < 9007199254740993", "y == 9007199254740993", f"y > {10**400}", "x > 0.5"]
    compare(compiled, sources, [ints, FLOATS])


def test_bools_count_as_ints(compiled):
    sources = ["~x", "-x", "+x", "x + y", "x - y", "x & y", "x ^ y", "x << y", "x & 3", "x < y"]
    compare(compiled, sources, [[False, True]] * 2)


EXACT = [
    "(x * 6364136223846793005 + 1442695040888963407) & 0xFFFFFFFFFFFF",
    "(x << 5) + x & 0xFFFFFFFF",
    "((x ^ 0xCBF29CE484222325) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF",
    "(x ^ (x << 13)) % 18446744073709551616",
    "0xFF & ~(-x * y)",
    "(x * y >> 32) & 0xFFFFFFFF",
    "((1 << 40) - 1) & x * y * 1000000000000000000000000000000",
    "(x * y + 7) % z",
    "(x * x * x - y) % z",
    "(x * 31 + y) % 1000000007",
    "(x * y) % 2305843009213693951",
    "(x * y - x) % 18446744073709551557",
    "(-x * y) % -97",
    "(x ** 5 + (y << 70)) % z",
    "(x & 0xFFFFFFFF) << 32 | y & 0xFFFFFFFF",
    "(x & 0xFFFFFFFF) * 0x9E3779B1 >> 16",
    "pow(x, y, z)",
    "pow(x * y, 65537, 2147483647)",
]


def test_a_mask_or_a_modulus_gives_the_exact_result(compiled):
    rng = random.Random(0)
    some = [0, -1, 6, MIN, MAX, *(rng.randrange(MIN, MAX) for _ in range(EFFORT))]
    compare(compiled, EXACT, [some, some, [0, 1, -7, 2**62 + 135, MIN]])


def test_products_under_a_large_modulus(compiled):
    rng = random.Random(1)
    moduli = [rng.getrandbits(rng.choice([33, 53, 63, 64, 64])) + 2 for _ in range(300)] + [MASK]
    rows = [(rng.choice([m - 1, m // 2, rng.randrange(m)]), rng.randrange(m), m) for m in moduli]
    found = compiled(ab.vmap(lifted(lambda x, y, z: x * y % z)))(*np.array(rows, np.uint64).T)
    assert found.tolist() == [x * y % z for x, y, z in rows]


def test_quotients_are_rounded_once(compiled):
    rng = random.Random(2)
    rows = [[rng.randrange(MIN, MAX) >> rng.choice([0, 5, 30]) for _ in "xy"] for _ in range(300)]
    found = compiled(ab.vmap(lifted(op.truediv)))(*np.array(rows).T)
    assert found.tolist() == [x / y for x, y in rows] != [float(x) / y for x, y in rows]


def test_a_mask_known_only_at_run_time(compiled):
    f = compiled(lifted(lambda x, mask: (x * x ^ x) & mask))
    assert f(MAX - 9, 2**40 - 1) == ((MAX - 9) ** 2 ^ MAX - 9) & 2**40 - 1
    assert f(9, -4) == (81 ^ 9) & -4
    with pytest.raises(OverflowError):
        f(MAX, -4)


def test_powers_whose_type_depends_on_the_values(compiled):
    assert compiled(lifted(lambda n: 10**-n))(2) == 10**-2
    with pytest.raises(ab.UnsupportedError, match=r"2\.0 \*\* n"):
        compiled(lifted(lambda n: 10**n))(-2)
    power = compiled(lifted(op.pow))
    assert power(-2.0, 3.0) == -8 and power(-math.inf, 0.5) == math.inf
    with pytest.raises(ab.UnsupportedError, match="complex"):
        power(-8.0, 1 / 3)


def test_known_operands_fail_only_where_control_reaches(compiled):
    f = compiled(lambda p: ab.cond(p, lambda: binary(op.floordiv, to_tensor(1), 0), lambda: 4))
    assert f(False) == 4
    with pytest.raises(ZeroDivisionError):
        f(True)
    assert binary(op.mul, to_tensor(MAX), 4) == 4 * MAX
    assert binary(op.truediv, to_tensor(1.0), 0) == math.inf


def test_an_int_carried_under_a_full_mask_settles(compiled):
    def f(a, b, n):
        def trip(_, pair):
            return pair[1], bare(Number(pair[0]) * 0x9E3779B97F4A7C15 & MASK)

        return ab.fori_loop(0, n, trip, (a, b))

    a, b = 1, 2
    for _ in range(9):
        a, b = b, a * 0x9E3779B97F4A7C15 & MASK
    assert [x.item() for x in compiled(f)(1, 2, 9)] == [a, b]


def test_no_check_is_made_where_none_can_fail():
    def f(x, seed):
        n = Number(ab.shape(x)[0])

        def trip(i, total):
            i, small = Number(i), Number(seed) % 1000
            return total ^ bare((n - i - 1) + (i + 1) * 100 + small * small + (Number(seed) >> 8))

        return ab.fori_loop(0, bare(n), trip, 0)

    assert "require" not in names(traced(f, ab.TensorSpec([None], ab.float32), 1))


def count_up(start, n, step=1):
    def body(i, total):
        return bare(Number(i) + step), total + 1.0

    return ab.while_loop(lambda i, _: i <= n, body, (start, 0.0))


@pytest.mark.parametrize("f", [lambda _, n: count_up(1, n), count_up])
def test_a_checked_counter_still_counts_the_trips(f):
    loop = only(rewritten(f, np.int64(3), np.int64(9)), "loop")
    assert not loop.attrs["tested"] and "require" not in names(loop.regions[0])


def test_a_counter_that_overflows_raises(compiled):
    def repeat(start, step, n):
        return ab.fori_loop(0, n, lambda _, k: bare(Number(k) - step), start)

    f, trips = compiled(repeat), compiled(lambda start, n: count_up(start, n)[1])
    assert f(MAX - 6, -2, 3) == MAX and f(5, MIN, 0) == 5 and trips(MAX - 3, MAX - 1) == 3
    for call in lambda: f(MAX - 6, -2, 4), lambda: f(0, MIN, 1), lambda: trips(MAX - 3, MAX):
        with pytest.raises(OverflowError, match="test_python_numbers"):
            call()


@pytest.mark.peers
def test_checked_arithmetic_is_exported():
    f = lifted(lambda x, y: ((x * y + x - y) % 2305843009213693951) / y)
    args = np.int64(MAX - 5), np.int64(2**40 + 1)
    assert_agrees("onnx", f, args)
