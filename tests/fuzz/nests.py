"""Random loop nests that overwrite what they read, and a check of their gradients.

The oracle is the complex step: NumPy runs the nest on inputs with a tiny imaginary part, which
comes out as the derivative, exact to rounding.
"""

import random

import numpy as np

import anabranch as ab
from fuzz.programs import defined

_STEP = 1e-30
_RANGES = ["1, n - 1", "1, n - 1", "n - 2, 0, -1", "1, n - 1, 2", "1, 4"]
_INNER_RANGES = ["1, {0}", "1, {0} + 1", "{0}, n - 1", "{0} + 1, n - 1", "n - 2, {0}, -1"]
_PARTS = [":", "1:-1", ":{0}", "{0}:", "{0} + 1:", ":{0} + 1", "{0} - 1:{0} + 2"]
_ENDINGS = ["a = np.cos(a)", "x = np.cos(x)", "a, b = b, a", "if x[{}].real > 0.9: break"]
_FORMULAS = ["{} * {}", "np.sin({}) * {}", "{} / (2 + np.cos({}))", "{} - 0.5 * {}"]


class Nest:
    """Its indices stay between 1 and n - 2, so that their neighbours exist."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.n = self.random.choice, self.random.choice([9, 12, 19, 36])
        self.lines = ["def f(a, b, x):", "    n, s = len(x), x[0]"]
        for _ in range(self.pick([1, 1, 2])):
            self.loop([], "    ")

    def source(self):
        return "\n".join([*self.lines, "    return a, b, x, s", ""])

    def loop(self, indices, indent):
        name, is_triangle = "ijk"[len(indices)], indices and self.random.random() < 0.6
        bounds = self.pick(_INNER_RANGES if is_triangle else _RANGES)
        self.lines.append(
            f"{indent}for {name} in range({bounds.format(self.pick(indices or 'n'))}):"
        )
        for _ in range(self.pick([1, 1, 2, 3])):
            self.statement([*indices, name], indent + "    ")
        if len(indices) < 2 and self.random.random() < 0.4:
            self.lines.append(f"{indent}    {self.pick(_ENDINGS).format(name)}")

    def statement(self, indices, indent):
        kind = self.pick([*["loop"] * 3, "element", "element", "part", "scalar", "if", "best"])
        if kind == "loop" and len(indices) < 3:
            self.loop(indices, indent)
        elif kind == "if":
            test = self.pick(["{} > {}", "{} != {}", "{} % 3 == 0", "x[{}].real > 0.4"])
            self.lines.append(f"{indent}if {test.format(self.index(indices), indices[-1])}:")
            self.statement(indices, indent + "    ")
        elif kind == "best":
            self.lines.append(f"{indent}t = np.sin({self.term(indices, None)})")
            self.lines.append(f"{indent}if t.real > s.real + 1e-9: s = {self.pick(['t', 't * t'])}")
        else:
            part = self.pick(_PARTS).format(self.pick(indices)) if kind == "part" else None
            place = "s" if kind == "scalar" else self.place(indices, part)
            term = self.term(indices, part)
            value = self.pick([f"= np.sin({term})", f"+= ({term}) / n**{len(indices)}"])
            self.lines.append(f"{indent}{place} {value}")

    def index(self, indices):
        return self.pick([*indices, indices[-1]]) + self.pick(["", "", "", "", " - 1", " + 1"])

    def place(self, indices, part):
        axes = [part or self.index(indices), self.index(indices)]
        name = self.pick("aaabx")
        return (
            f"x[{axes[0]}]" if name == "x" else f"{name}[{', '.join(self.random.sample(axes, 2))}]"
        )

    def term(self, indices, part):
        if not part and self.random.random() < 0.3:
            along = self.pick(_PARTS).format(self.pick(indices))
            return f"np.dot({self.place(indices, along)}, {self.place(indices, along)}) / n"
        other = self.pick([self.place(indices, part), self.place(indices, None), "s"])
        return self.pick(_FORMULAS).format(self.place(indices, part), other)


def disagreement(seed, engine="native"):
    """None, or what is wrong and the program."""
    nest, rng = Nest(seed), np.random.default_rng(seed)
    f, n = defined(nest.source(), f"<nest {seed}>", {"np": np})["f"], nest.n
    point, direction, weights = ([*rng.random((2, n, n)), rng.random(n)] for _ in range(3))

    def loss(a, b, x):
        *arrays, s = f(a.copy(), b.copy(), x.copy())
        return s + sum(np.sum(w * y * y) for w, y in zip(weights, arrays, strict=True))

    specs = [ab.TensorSpec((None,) * x.ndim, np.float64) for x in point] if seed % 4 == 0 else None
    both = ab.function(ab.value_and_grad(loss, (0, 1, 2)), engine=engine, input_signature=specs)
    value, slopes = both(*point)
    found = value, sum(map(np.vdot, slopes, direction))
    moved = loss(*(x + 1j * _STEP * v for x, v in zip(point, direction, strict=True)))
    expected = moved.real, moved.imag / _STEP
    if np.allclose(found, expected, rtol=1e-9):
        return None
    return f"the value and the slope are {found}, not {expected}", f"with n = {n}:\n{nest.source()}"
