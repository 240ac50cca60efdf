"""The draws of `random.Random` and of `np.random.RandomState`, which neither exports as C.

Each takes the same words in the same order, and rounds as its original does. Python's get a
`Words`, and NumPy's the generator's own copy of its `bitgen_t`.
"""

import math
from collections.abc import Callable

from anabranch.backends.llvm.emit.emitter import BOOL, F64, I32, I64, PTR, Function, Type, Val
from anabranch.backends.llvm.runtime import reporting
from anabranch.backends.llvm.runtime.layout import Field, call_c
from anabranch.backends.llvm.runtime.python_words import Words
from anabranch.primitives.legacy_state import GAUSS_WORD, HAS_GAUSS_WORD

_STATE, _NEXT_DOUBLE = Field(0, PTR), Field(3, PTR)  # of a `bitgen_t`
_HAS_GAUSS, _GAUSS = Field(HAS_GAUSS_WORD, I32), Field(GAUSS_WORD, F64)
_RATIO_BOUND = 4 * math.exp(-0.5) / math.sqrt(2.0)


def draw(name: str, context: Val, state: Val, *parameters: Val) -> Val:
    """One draw by the method of that name."""
    f, (returns, build) = context.function, _DRAWS[name]
    types = [PTR, PTR, *(parameter.type for parameter in parameters)]
    return f.call(
        f.module.helper(f"draw {name}", returns, types, build), context, state, *parameters
    )


def has_failed(name: str, state: Val) -> Val | None:
    """Python may raise an error when it is asked for more words."""
    return None if name.startswith("standard_") else Words.FAILED.get(state) != 0


def _libm(name: str, *operands: Val) -> Val:
    return call_c(operands[0].function, name, F64, *operands)


def _sqrt(x: Val) -> Val:
    return x.function.intrinsic("sqrt", x)


def _give_spare(has_spare: Field, spare: Field, state: Val, finish: Callable[[Val], Val]) -> None:
    f = state.function
    with f.if_(has_spare.get(state) != 0):
        value = spare.get(state)
        has_spare.set(state, 0)
        spare.set(state, 0.0)
        f.ret(finish(value))


# Python's


def _word(context: Val, words: Val) -> Val:
    """After a failure it is 0."""
    f = context.function
    word = f.variable(I64, 0)
    with f.if_(Words.USED.get(words) == Words.COUNT.get(words), likely=False):  # noqa: SIM117
        with f.if_(Words.FAILED.get(words) == 0):
            stops = reporting.report(context, reporting.CALLBACK_SITE, words)
            Words.FAILED.set(words, f.cast(stops, I64))
    with f.if_(Words.FAILED.get(words) == 0, likely=True):
        at = Words.USED.get(words)
        word.set(f.cast(f.load(Words.DATA.get(words), I32.unsigned, at), I64))
        Words.USED.set(words, at + 1)
    return word.get()


def _random(f: Function, context: Val, words: Val) -> Val:
    high = _word(context, words) >> 5
    return f.cast(high << 26 | _word(context, words) >> 6, F64) * 2.0**-53


def _randrange(f: Function, context: Val, words: Val, count: Val) -> Val:
    """For a count from 1 to 2**32 - 1."""
    spare_bits = f.intrinsic("ctlz", count, f.const(BOOL, False)) - 32
    with f.while_() as loop:
        number = _word(context, words) >> spare_bits
        loop.leave_if(number < count)
    return number


def _expovariate(f: Function, context: Val, words: Val, rate: Val) -> Val:
    return -_libm("log", 1.0 - draw("random", context, words)) / rate


def _gauss(f: Function, context: Val, words: Val, mean: Val, scale: Val) -> Val:
    """Box and Muller's method."""
    _give_spare(Words.HAS_GAUSS, Words.GAUSS, words, lambda z: mean + z * scale)
    angle = draw("random", context, words) * math.tau
    radius = _sqrt(-2.0 * _libm("log", 1.0 - draw("random", context, words)))
    Words.GAUSS.set(words, _libm("sin", angle) * radius)
    Words.HAS_GAUSS.set(words, 1 - Words.FAILED.get(words))
    return mean + _libm("cos", angle) * radius * scale


def _normalvariate(f: Function, context: Val, words: Val, mean: Val, scale: Val) -> Val:
    """Kinderman and Monahan's ratio of uniforms."""
    with f.while_() as loop:
        above = draw("random", context, words) - 0.5
        below = 1.0 - draw("random", context, words)
        z = _RATIO_BOUND * above / below
        loop.leave_if((z * z / 4.0 <= -_libm("log", below)) | (Words.FAILED.get(words) != 0))
    return mean + z * scale


# NumPy's


def _uniform(bits: Val) -> Val:
    return bits.function.call_pointer(_NEXT_DOUBLE.get(bits), F64, _STATE.get(bits))


def _standard_exponential(f: Function, context: Val, bits: Val) -> Val:
    return -_libm("log", 1.0 - _uniform(bits))


def _standard_normal(f: Function, context: Val, bits: Val) -> Val:
    """Marsaglia's polar method."""
    _give_spare(_HAS_GAUSS, _GAUSS, bits, lambda z: z)
    with f.while_() as loop:
        x = 2.0 * _uniform(bits) - 1.0
        y = 2.0 * _uniform(bits) - 1.0
        square = x * x + y * y
        loop.leave_if((square < 1.0) & (square != 0.0))
    scale = _sqrt(-2.0 * _libm("log", square) / square)
    _GAUSS.set(bits, scale * x)
    _HAS_GAUSS.set(bits, 1)
    return scale * y


def _standard_gamma(f: Function, context: Val, bits: Val, shape: Val) -> Val:
    """Marsaglia and Tsang's method, for a shape above 1."""
    with f.if_(shape == 1.0):
        f.ret(draw("standard_exponential", context, bits))
    with f.if_(shape == 0.0):
        f.ret(0.0)
    with f.if_(shape < 1.0):
        f.ret(_small_gamma(f, context, bits, shape))
    mode = shape - 1.0 / 3.0
    spread = 1.0 / _sqrt(9.0 * mode)
    with f.while_() as loop:
        with f.while_() as inner:
            z = draw("standard_normal", context, bits)
            root = 1.0 + spread * z
            inner.leave_unless(root <= 0.0)
        cube, u = root * root * root, _uniform(bits)
        loop.leave_if(u < 1.0 - 0.0331 * (z * z) * (z * z))
        loop.leave_if(_libm("log", u) < 0.5 * z * z + mode * (1.0 - cube + _libm("log", cube)))
    return mode * cube


def _small_gamma(f: Function, context: Val, bits: Val, shape: Val) -> Val:
    """Rejection from a power's density with an exponential tail."""
    with f.while_() as loop:
        u, limit = _uniform(bits), draw("standard_exponential", context, bits)
        base, tail = f.variable(F64, u), f.variable(F64, 0.0)
        with f.if_(u > 1.0 - shape):
            tail.set(-_libm("log", (1.0 - u) / shape))
            base.set(1.0 - shape + shape * tail.get())
        x = _libm("pow", base.get(), 1.0 / shape)
        loop.leave_if(x <= limit + tail.get())
    return x


_DRAWS: dict[str, tuple[Type, Callable[..., Val]]] = {
    "random": (F64, _random),
    "randrange": (I64, _randrange),
    "expovariate": (F64, _expovariate),
    "gauss": (F64, _gauss),
    "normalvariate": (F64, _normalvariate),
    "standard_exponential": (F64, _standard_exponential),
    "standard_normal": (F64, _standard_normal),
    "standard_gamma": (F64, _standard_gamma),
}
