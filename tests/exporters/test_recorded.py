"""Graphs from TensorFlow, converted and run by the real consumers, against TensorFlow's answers.

To see every case:

    PYTHONPATH=tests python tests/export/test_recorded.py .onnx|.mlir|.pb FOLDER...
"""

import json
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch.dataflow.graph import table_of
from anabranch.dataflow.missing import find_missing
from anabranch.dataflow.pruning import prune
from anabranch.dataflow.running import PrunedGraph
from anabranch.dataflow.state import State
from anabranch.exporters.converting import convert
from helpers.exports import onnx_session, text_runner

pytestmark = pytest.mark.peers


def runs_of(folder, session):
    """(feeds, answers, tolerances) by tensor name. The answers are None if the run must fail."""
    case, arrays = json.loads((folder / "case.json").read_text()), np.load(folder / "arrays.npz")
    for run in case["runs"]:
        groups = [run.get("feeds", {}), run["fetches"]]
        if "signature" in run:
            signature = session.signatures[run["signature"]]
            pairs = zip((signature.inputs, signature.outputs), groups, strict=True)
            groups = [{names[k]: key for k, key in group.items()} for names, group in pairs]
        feeds = {name: arrays[key] for name, key in groups[0].items()}
        answers = {name: None if "error" in run else arrays[key] for name, key in groups[1].items()}
        yield feeds, answers, run.get("targets", []), (case["rtol"], case["atol"])


def assigns(session, feeds, fetches):
    fed, fetched = (
        [table_of(session.graph).tensor(n) for n in names] for names in (feeds, fetches)
    )
    return PrunedGraph(fed, fetched, [], State(), "reference")._writes


def tensorflow_runner(path, fetches):
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
    return lambda feeds: tf.Session(graph=graph).run(fetches, feeds)


def converted(session, path, shapes, fetches):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(cannot carry|keeps no state)")
        convert(session, path, shapes, fetches)
    if path.suffix == ".mlir":
        run = text_runner(path.read_text())
        return lambda feeds: run(*feeds.values())
    if path.suffix == ".pb":
        return tensorflow_runner(path, fetches)
    model = onnx_session(path)
    return lambda feeds: model.run(fetches, feeds)


def shapes_for(feeds, runs):
    """Sizes that differ among the runs are left unknown."""
    shapes = {}
    for name, feed in feeds.items():
        others = [run[0][name] for run in runs if name in run[0]]
        alike = [other.shape for other in others if other.ndim == feed.ndim]
        sizes = zip(feed.shape, *alike, strict=True)
        shapes[name] = tuple(each[0] if len({*each}) == 1 else None for each in sizes)
    return shapes


def outcome(folder, path):
    """("passed" | "failed" | "refused" | "not applicable", why)"""
    session = ab.load(folder / json.loads((folder / "case.json").read_text())["graph"], "reference")
    runs = list(runs_of(folder, session))
    while runs and not runs[0][1]:  # runs that only assign the weights come before converting
        feeds, _, targets, _ = runs.pop(0)
        session.run(targets, feeds)
    if any(targets or assigns(session, feeds, answers) for feeds, answers, targets, _ in runs):
        return "not applicable", "stateful"
    models = {}
    for feeds, answers, _, tolerances in runs:
        must_fail = any(answer is None for answer in answers.values())
        if must_fail and path.suffix == ".mlir":
            continue
        shapes = shapes_for(feeds, [] if path.suffix == ".mlir" else runs)
        key = repr(shapes), *answers
        try:
            if key not in models:
                models[key] = converted(session, path, shapes, list(answers))
        except ab.Error as error:
            if must_fail:
                continue
            fed, fetched = (
                [table_of(session.graph).tensor(x) for x in xs] for xs in (feeds, answers)
            )
            if missing := find_missing(prune(fed, fetched, [])):
                return "not applicable", f"needs {', '.join(missing)}"
            return "refused", str(error)
        try:
            results = models[key](feeds)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            if must_fail:
                continue
            return "failed", str(error)
        if must_fail:
            return "failed", "a run that should fail gives an answer"
        for (name, answer), result in zip(answers.items(), map(np.asarray, results), strict=True):
            exact = (0, 0) if answer.dtype.kind != "f" else tolerances
            is_alike = (result.dtype, result.shape) == (answer.dtype, answer.shape)
            if not is_alike or not np.allclose(result, answer, *exact, equal_nan=True):
                return "failed", f"{name} differs"
    return "passed", ""


def cases(folder):
    return sorted(path.parent for path in folder.rglob("case.json"))


def test_nine_in_ten_public_graphs_convert_to_onnx_and_none_is_wrong(shared, tmp_path):
    pytest.importorskip("onnxruntime")
    found = {
        case.name: outcome(case, tmp_path / "m.onnx") for case in cases(shared / "graphs/public")
    }
    counts = Counter(verdict for verdict, _ in found.values())
    assert not counts["failed"], {name: why for name, why in found.items() if why[0] == "failed"}
    assert counts["passed"] >= max(9 * counts["refused"], 1)


@pytest.mark.parametrize("suffix", [".onnx", ".mlir"])
@pytest.mark.parametrize(
    "name", ["dynamic_rnn_lstm_v1", "grad_scan_v1", "assert_in_loop_v1", "raw_nested_frames"]
)
def test_old_graphs_give_tensorflows_answers(name, suffix, tmp_path):
    pytest.importorskip("onnxruntime" if suffix == ".onnx" else "jax")
    folder = Path(__file__).parents[1] / "dataflow" / "recorded" / name
    assert outcome(folder, tmp_path / f"model{suffix}") == ("passed", "")


if __name__ == "__main__":
    suffix, *folders = sys.argv[1:]
    totals = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for case in (case for folder in folders for case in cases(Path(folder))):
            try:
                verdict, why = outcome(case, Path(scratch, "model" + suffix))
            except Exception as error:
                verdict, why = "failed", f"{type(error).__name__}: {error}"
            totals[verdict] += 1
            if why:
                print(f"{case.name}: {verdict}: {' '.join(why.split())[:400]}", flush=True)
    print(dict(totals))
