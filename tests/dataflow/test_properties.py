"""Seeded random graphs: the compiler against the executor, and both against plain execution."""

import itertools
import random

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df


class Wiring:
    """Wires primitives at random, with no regard for what is dead where. Loops always end."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.frames = itertools.count()

    def grow(self, pool, flags, steps, depth=0):
        pool, flags = list(pool), list(flags)
        for _ in range(steps):
            a, b, c = (self.random.choice(pool[-6:]) for _ in range(3))
            p, q = self.random.choice(flags), self.random.choice(flags)
            match self.random.choice(
                ["add", "flag", "switch", "cond", "cond", "three", "edge", "loop"]
            ):
                case "add":
                    pool.append((a * 3 + b) % 101)
                case "flag":
                    flags.append(
                        self.random.choice([a % 2 == 0, df.identity(p), df.switch(p, q)[1]])
                    )
                case "switch":
                    pool.insert(-1, self.random.choice(df.switch(a, p)))
                case "cond":
                    pool.append(df.merge([df.switch(a, p)[0] + 1, df.switch(b, p)[1] * 2])[0])
                case "three":
                    parts = [*df.switch(df.switch(a, p)[1], q), df.switch(df.switch(c, q)[1], p)[0]]
                    value, index = df.merge(
                        self.random.sample(
                            [*parts, df.switch(df.switch(b, p)[0], q)[0]],
                            self.random.choice([3, 4, 4]),
                        )
                    )
                    pool.append(value + ab.astype(index, ab.int64))
                case "edge":
                    with df.control_dependencies([b]):
                        pool.append(self.random.choice([df.identity(a), df.merge([a])[0]]))
                        trigger = df.control_trigger()
                    pool.insert(-1, df.with_dependencies([trigger], c))
                case "loop" if depth < 2:
                    pool += self.loop([a, b], c, p, depth)
        return pool

    def loop(self, starts, invariant, flag, depth):
        frame = f"frame{next(self.frames)}"
        entered = [df.enter(x, frame) for x in (starts[0] % 3, *starts)]
        variables = [df.merge([x, x])[0] for x in entered]
        invariant = df.enter(invariant, frame, is_constant=self.random.random() < 0.85)
        flag = df.enter(flag, frame, is_constant=True)
        stops = self.random.random() < 0.2
        test = variables[0] <= 0 if stops else variables[0] > 0
        done, going = zip(
            *(df.switch(x, test)[:: -1 if stops else 1] for x in variables), strict=True
        )
        body = self.grow(
            [*going, going[1] + invariant], [flag], self.random.randrange(4), depth + 1
        )
        for variable, following in zip(variables, [going[0] - 1, *body[-2:]], strict=True):
            variable.op.update_input(
                1, df.next_iteration(df.with_dependencies([going[0] + 0], following))
            )
        return [df.exit(done[1]), df.exit(done[2] + 1 if stops else done[2])]


def outcome(session, fetch, feeds):
    try:
        return int(session.run(fetch, feeds))
    except ab.ExecutionError as error:
        assert "dead" in str(error)
        return "dead"


@pytest.mark.parametrize("seed", range(8, 20))
def test_functionalize_keeps_the_rules_of_deadness(seed, graph, traced_session):
    x, p, q = (df.placeholder(dtype, ()) for dtype in (ab.int64, ab.bool, ab.bool))
    fetch = df.identity(Wiring(seed).grow([x, x + 1], [p, q], 10)[-1])
    relowered = df.lower(df.functionalize(graph))
    executor = df.Session(graph, "reference")
    others = [traced_session(graph), df.Session(relowered, "reference"), traced_session(relowered)]
    for values in itertools.product([1, 2], [False, True], [False, True]):
        feeds = dict(zip([x.name, p.name, q.name], values, strict=True))
        expected = outcome(executor, fetch, feeds)
        assert [outcome(session, fetch.name, feeds) for session in others] == [expected] * 3


def random_program(seed, depth=0):
    """A function of an integer and a vector, with branches and loops inside each other."""
    chooser = random.Random(seed)
    kind = chooser.choice(["cond", "switch", "while", "fori", "scan", "pair"]) if depth < 3 else ""
    if not kind or (depth and chooser.random() < 0.2):
        step, scale = chooser.randrange(1, 5), chooser.uniform(0.5, 1.5)
        return lambda n, x: (n + step, ab.sin(x) * scale + 0.25)
    f, g, h = (random_program(chooser.random(), depth + 1) for _ in range(3))

    def program(n, x):
        match kind:
            case "cond":
                return ab.cond(ab.sum(x) > 1, lambda: f(n, x), lambda: g(n, -x))
            case "switch":
                return ab.switch_case(n % 5 - 1, [lambda: f(n, x), lambda: (n, x)], lambda: h(n, x))
            case "while":
                loop = lambda k, m, y: (k - 1, *f(m, y + x))  # noqa: E731
                return ab.while_loop(lambda k, m, y: k > 0, loop, (n % 3, n, x))[1:]
            case "fori":
                return ab.fori_loop(0, n % 3, lambda i, state: f(state[0], state[1] + i), (n, x))
            case "scan":
                return ab.scan(lambda m, y: (f(m, x)[0], y * 2), n, x)
        return g(*f(n, x))

    return program


@pytest.mark.parametrize("seed", range(8))
def test_programs_survive_lower_write_load_and_functionalize(seed, tmp_path, traced_session):
    program = random_program(seed)
    with df.Graph() as graph:
        results = program(df.placeholder(ab.int32, (), "n"), df.placeholder(ab.float64, [2], "x"))
    names = [result.name for result in results]
    path = tmp_path / ("graph.pbtxt" if seed % 2 else "graph.pb")
    df.write_graph(df.lower(graph), path, as_text=bool(seed % 2))
    loaded = ab.load(path, engine="reference")
    assert not {"If", "Case", "While"} & {op.type for op in loaded.graph.get_operations()}
    structured = df.functionalize(loaded.graph)
    assert not {"Switch", "Merge"} & {op.type for op in structured.get_operations()}
    last = df.Session(structured, "native") if seed < 3 else traced_session(structured)
    for n, x in [(0, [0.5, 0.1]), (2, [1.0, 2.0]), (7, [-1.0, 0.3])]:
        expected = program(ab.constant(n, ab.int32), ab.constant(x))
        for session in df.Session(graph, "reference"), loaded, last:
            found = session.run(names, {"n:0": n, "x:0": x})
            assert found[0] == int(expected[0])
            np.testing.assert_allclose(found[1], expected[1], rtol=1e-10)
