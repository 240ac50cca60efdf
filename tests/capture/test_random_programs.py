"""Random programs give what plain Python gives, print what it prints and raise what it raises."""

import random
from unittest.mock import ANY

import numpy as np
import pytest

import anabranch as ab
from helpers.effort import EFFORT

PLACES = ["a", "b", "c", "box[0]", "state['s']"]


class Writer:
    """Writes programs that end, and whose integers stay small."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0

    def fresh(self):
        self.names += 1
        return f"n{self.names}"

    def pick(self, *choices):
        return self.random.choice(choices)

    def number(self, names, depth=2):
        if depth == 0 or self.random.random() < 0.3:
            return self.pick(*PLACES, *names, *names, str(self.random.randint(-3, 9)))
        x, y = self.number(names, depth - 1), self.number(names, depth - 1)
        return self.pick(
            f"({x} + {y})",
            f"({x} - {y})",
            f"({x} * {y} % 17)",
            f"({x} if {self.test(names, depth - 1)} else {y})",
            f"({x} {self.pick('and', 'or')} {y})",
            f"{self.pick('min', 'max', 'helper')}({x}, {y})",
            f"abs({x})",
            f"v[{x} % len(v)]",
        )

    def test(self, names, depth=2):
        x, y = self.number(names, min(depth, 1)), self.number(names, 0)
        simple = [f"{x} {self.pick('<', '>=', '!=')} {y}", f"{x} % 2", f"0 <= {x} < {y}"]
        if depth == 0 or self.random.random() < 0.6:
            return self.pick(*simple, f"{x} in (1, 2, {y})")
        p, q = self.test(names, depth - 1), self.test(names, depth - 1)
        return self.pick(f"({p} and {q})", f"({p} or {q})", f"(not {p})")

    def block(self, names, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(names, depth, in_loop)
        if self.random.random() < 0.3:
            jumps = [f"return {self.number(names)}, b", *["break", "continue"] * 2 * in_loop]
            jump = self.pick(*jumps * 2, "raise AssertionError")
            lines += self.pick([jump], [f"if {self.test(names)}: {jump}"])
        return ["    " + line for line in lines]

    def statement(self, names, depth, in_loop):
        kind = self.random.random()
        if depth == 0 or kind < 0.3:
            value = self.number(names)
            if kind < 0.02:
                return [f"assert {self.test(names)} or {self.test(names)}"]
            if kind < 0.06:
                return [f"print(v[0], {value})"]
            return [f"{self.pick(*PLACES)} = {value} % 101"]

        def inner(*more, loop=in_loop):
            return self.block([*names, *more], depth - 1, loop)

        if kind < 0.6:
            lines = [f"if {self.test(names)}:", *inner()]
        elif kind < 0.68:
            keys = self.random.sample(range(-1, 4), 3)
            lines = [f"match {self.number(names, 1)} % 4:"]
            guard = self.pick("", "", f" if {self.test(names)}")
            for pattern in (f"{keys[0]}{guard}", f"{keys[1]} | {keys[2]}", self.pick("_", "7")):
                lines += ["    " + line for line in (f"case {pattern}:", *inner())]
            return lines
        elif kind < 0.8:
            i = self.fresh()
            test = self.pick(f"{i} < 3", f"{i} < 4 and {self.test(names)}", "True")
            leave = [f"    if {i} > v[1]: break"] * (test == "True")
            lines = [f"{i} = 0", f"while {test}:", f"    {i} += 1", *leave, *inner(i, loop=True)]
        else:
            i, j, count = self.fresh(), self.fresh(), f"{self.number(names, 1)} % 4"
            single = ["range(2)", f"range({count})", f"range({count}, -1, -2)", "reversed(v)"]
            single += ["range(34)"] * (depth == 1)
            pairs = ["enumerate(v)", f"zip(v, range({count}))"]
            if self.random.random() < 0.75:
                lines = [f"for {i} in {self.pick(*single)}:", *inner(i, loop=True)]
            else:
                lines = [f"for {i}, {j} in {self.pick(*pairs)}:", *inner(i, j, loop=True)]
        return lines + (["else:", *inner()] if self.random.random() < 0.4 else [])

    def program(self):
        body = [line for _ in range(2) for line in self.statement([], 3, False)]
        return "\n    ".join(
            [
                "def helper(x, y):\n    if x > y:\n        return x - y\n    return y % 5\n"
                "def program(a, b, v):",
                "c, box, state = 1, [2], {'s': 3}",
                *body,
                "return a + 101 * c, b + 101 * box[0] + 10007 * state['s']\n",
            ]
        )


def observe(fn, arguments, capsys):
    try:
        result = [int(each) for each in fn(*arguments)]
    except AssertionError as error:
        if isinstance(fn, ab.Function) and not isinstance(error, ab.ExecutionError):
            return "assertion", ANY  # raised while tracing, so nothing has been printed
        result = "assertion"
    return result, capsys.readouterr().out


@pytest.mark.parametrize("seed", range(30 * EFFORT))
def test_random_program(seed, engine, load_source, capsys):
    text = Writer(seed).program()
    plain = load_source(text).program
    compiled = ab.function(plain, engine=engine)
    rng = np.random.default_rng(seed)
    for _ in range(6):
        arguments = *rng.integers(-3, 10, 2).tolist(), rng.integers(0, 5, 3)
        expected = observe(plain, arguments, capsys)
        assert observe(compiled, arguments, capsys) == expected, f"{arguments}\n{text}"
