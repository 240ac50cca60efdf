"""How soon a loaded model answers, and how often it compiles while serving.

A case folder holds a graph, `case.json` and `arrays.npz`, as in tests/dataflow/recorded. For
each, this times opening the file and making its runs up to the first that fetches something. Each
measurement has a fresh process, the compile cache is off, and imports are left out. TensorFlow is
timed too if it is installed. Then a recurrent model serves 200 different lengths.
"""

import importlib
import importlib.util
import json
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

from harness.timing import in_new_process, timed

ROOT = Path(__file__).resolve().parents[2]
RECURRENT = ROOT / "tests" / "dataflow" / "recorded" / "dynamic_rnn_lstm_v1"
REPEATS = 3


def open_with_anabranch(path):
    import anabranch as ab

    return ab.load(path, engine="native")


def open_with_tensorflow(path):
    import tensorflow as tf

    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    for node in graph_def.node:
        node.device = ""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    return tf.compat.v1.Session(graph=graph)


OPENERS = {"anabranch": open_with_anabranch, "tensorflow": open_with_tensorflow}


def first_answer(system, folder):
    """Wall and CPU seconds."""
    importlib.import_module(system)
    case, arrays = json.loads((folder / "case.json").read_text()), np.load(folder / "arrays.npz")
    wall, cpu = time.perf_counter(), time.process_time()
    session = OPENERS[system](folder / case["graph"])
    for step in case["runs"]:
        feeds = {name: arrays[key] for name, key in step.get("feeds", {}).items()}
        results = session.run([*step["fetches"], *step.get("targets", [])], feeds)
        if step["fetches"]:
            break
    elapsed = time.perf_counter() - wall, time.process_time() - cpu
    for result, key in zip(results, step["fetches"].values(), strict=False):
        np.testing.assert_allclose(result, arrays[key], case["rtol"], case["atol"])
    return elapsed


def serve_lengths():
    import anabranch as ab
    from anabranch.backends.llvm.executable import Executable

    compilations, compile_ = [], Executable.__init__

    def counted(self, *args, **kwargs):
        compilations.append(self)
        compile_(self, *args, **kwargs)

    Executable.__init__ = counted
    session = ab.load(RECURRENT / "graph.pb", engine="native")
    oracle = ab.load(RECURRENT / "graph.pb", engine="reference")
    random, seconds = np.random.default_rng(0), []
    for length in random.permutation(200) + 1:
        feeds = {"x:0": random.normal(size=(1, length, 3)), "lengths:0": [length]}
        elapsed, outputs = timed(partial(session.run, "outputs:0", feeds), time.perf_counter)
        seconds.append(elapsed)
        if length % 50 == 0:
            np.testing.assert_allclose(outputs, oracle.run("outputs:0", feeds), atol=1e-5)
    print(
        f"200 lengths: {len(compilations)} compilations, {sum(seconds):.2f} s in all, median"
        f" {statistics.median(seconds) * 1e3:.3f} ms a run"
    )


def add_arguments(parser):
    parser.add_argument("folders", nargs="*", type=Path, default=[RECURRENT])


def run(options):
    for folder in options.folders:
        for system in filter(importlib.util.find_spec, OPENERS):
            wall, cpu = min(in_new_process(first_answer, system, folder) for _ in range(REPEATS))
            print(f"{folder.name}: {system:10} first answer in {wall:.2f} s ({cpu:.2f} s of CPU)")
    serve_lengths()
