"""Compares the engines on random programs, and shrinks any on which they differ.

python tests/fuzz/engines.py [--first SEED] [--count N] [--seconds S]
"""

import argparse
import itertools
import os
import sys
import time
import traceback
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.update(ANABRANCH_CACHE_DIR="", ANABRANCH_VERIFY="1")

import anabranch as ab
from anabranch import dataflow as df
from fuzz.memory import fenced, references_left
from fuzz.programs import Generator, all_statements


def compiled(engine):
    def run(program, inputs, unknown):
        specs = [
            ab.TensorSpec([None if n in unknown else n for n in x.shape], x.dtype) for x in inputs
        ]
        return ab.function(program, input_signature=specs, engine=engine)(*inputs)

    return run


def on_the_dataflow_executor(program, inputs, unknown):
    """As Switch and Merge. A graph holds no transforms, so a function that has one is one node."""
    with df.Graph() as graph:
        feeds = [df.placeholder(x.dtype, x.shape) for x in inputs]
        is_plain = not {"grad", "vmap"} & names_in(program.__code__)
        results = (program if is_plain else ab.function(program, engine="reference"))(*feeds)
        names = [df.identity(result).name for result in results]
    session = df.Session(df.lower(graph), engine="reference")
    return session.run(names, {feed.name: x for feed, x in zip(feeds, inputs, strict=True)})


def names_in(code):
    inner = [item for item in code.co_consts if hasattr(item, "co_names")]
    return set(code.co_names).union(*map(names_in, inner))


ENGINES = {
    "reference": compiled("reference"),
    "native": compiled("native"),
    "dataflow": on_the_dataflow_executor,
}


def outcome(engine, program, inputs, unknown):
    try:
        return [np.asarray(result) for result in ENGINES[engine](program, inputs, unknown)]
    except ab.ExecutionError as error:
        return error


def check(generator, seed):
    namespace = {"ab": ab}
    exec(compile(generator.source(), f"<program {seed}>", "exec"), namespace)
    inputs = [fenced(x, at_end=seed % 4 > 0) for x in generator.inputs.values()]
    unknown = set(generator.sizes[: seed % 3]) if seed % 2 else set()
    expected, *others = (outcome(name, namespace["program"], inputs, unknown) for name in ENGINES)
    assert not references_left(), "a block was leaked, or released too often"
    for name, found in zip(list(ENGINES)[1:], others, strict=True):
        if name == "dataflow" and isinstance(found, Exception) and "out of bounds" in str(found):
            continue  # a graph runs a whole branch or loop, so it may reach an index that is unused
        if isinstance(expected, Exception) or isinstance(found, Exception):
            assert type(found) is type(expected), f"{name}: {found!r} against {expected!r}"
            continue
        for at, (a, b, kind) in enumerate(zip(found, expected, generator.outputs, strict=True)):
            where = f"{name}, result {at}"
            assert (a.dtype, a.shape) == (np.dtype(kind.dtype), b.shape), where
            tolerance = (2e-4 if kind.dtype == "float32" else 1e-10) * kind.smooth
            if tolerance:
                np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=where)
            else:
                np.testing.assert_array_equal(a, b, where)


def failure(generator, seed):
    try:
        check(generator, seed)
    except Exception as error:
        return error
    return None


def shrink(generator, seed, error):
    """Replaces each statement by a constant, wherever the program then still fails alike."""
    for statement in list(all_statements(generator.block))[::-1]:
        statement.removed = True
        if type(failure(generator, seed)) is not type(error):
            statement.removed = False
    return failure(generator, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="how many programs (default: no limit)")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop")
    options = parser.parse_args()
    end, passed = time.monotonic() + options.seconds, 0
    for seed in itertools.islice(itertools.count(options.first), options.count):
        if time.monotonic() > end:
            break
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)  # in case of a crash
        generator = Generator(seed)
        if error := failure(generator, seed):
            traceback.print_exception(shrink(generator, seed, error), limit=-6)
            types = {name: f"{x.dtype}{list(x.shape)}" for name, x in generator.inputs.items()}
            print(f"seed {seed} fails, on {types}:\n{generator.source()}")
            return 1
        passed += 1
    print(f"{passed} programs agree")
    return 0


if __name__ == "__main__":
    sys.exit(main())
