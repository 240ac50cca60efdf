"""Loaded models beside TensorFlow: the first answer, steady runs and memory.

A case folder holds a graph, `case.json` and `arrays.npz`, as in tests/dataflow/recorded. All those
under the given folders are measured. `--build` first has TensorFlow write the models of
bench/models into the first folder: SSD, Faster R-CNN and some of Keras'.

A system is `tensorflow`, one of our engines, or `onnxruntime` on our export. Each has a fresh
process for each case, with the compile cache off. The clock starts after
`import tensorflow` or `import anabranch`, and every answer is checked.

  first    from opening the file to the end of the first run that fetches something
  all      to the end of all the case's runs, whose shapes often differ
  stall    the longest run after the first, the steady ones included
  steady   the best time of the run with the most input, once it is repeated
  memory   how far the process's peak has risen by then
"""

import importlib
import json
import os
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from harness.timing import best_time_within, in_new_process, timed

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def open_with_anabranch(path, engine):
    import anabranch as ab

    session = ab.load(path, engine=engine)

    def run(step, feeds):
        if "signature" in step:
            found = session.signatures[step["signature"]](**feeds)
            return [found[name] for name in step["fetches"]]
        return session.run([*step["fetches"], *step.get("targets", [])], feeds)

    return run


def open_with_tensorflow(path, threads=0):
    import tensorflow as tf
    from google.protobuf import text_format

    v1 = tf.compat.v1
    counts = {"intra_op_parallelism_threads": threads, "inter_op_parallelism_threads": threads}
    config = v1.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True, **counts)
    session = v1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        if path.is_dir():
            signatures = v1.saved_model.load(session, ["serve"], str(path)).signature_def
        else:
            graph, is_text = v1.GraphDef(), path.suffix == ".pbtxt"
            (partial(text_format.Parse, message=graph) if is_text else graph.ParseFromString)(
                path.read_bytes()
            )
            for node in graph.node:
                node.device = ""
            tf.import_graph_def(graph, name="")

    def run(step, feeds):
        fetches = list(step["fetches"])
        if "signature" in step:
            signature = signatures[step["signature"]]
            feeds = {signature.inputs[name].name: value for name, value in feeds.items()}
            fetches = [signature.outputs[name].name for name in fetches]
        return session.run([*fetches, *step.get("targets", [])], feeds)

    return run


def open_with_onnxruntime(path, threads):
    """Converts the model for each set of shapes, so only its steady runs say anything."""
    import onnxruntime

    import anabranch as ab
    from anabranch.exporters.converting import convert

    loaded, sessions, options = ab.load(path), {}, onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def run(step, feeds):
        fetches = list(step["fetches"])
        if "signature" in step:
            signature = loaded.signatures[step["signature"]]
            feeds = {signature.inputs[name]: value for name, value in feeds.items()}
            fetches = [signature.outputs[name] for name in fetches]
        shapes = {name: x.shape for name, x in feeds.items()}
        if (key := repr((shapes, fetches))) not in sessions:
            with tempfile.TemporaryDirectory() as folder:
                convert(loaded, f"{folder}/model.onnx", shapes, fetches)
                sessions[key] = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
        return sessions[key].run(fetches, feeds)

    return run


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(system, folder, options):
    if options.threads:
        os.environ["ANABRANCH_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(options.threads)
    importlib.import_module("tensorflow" if system == "tensorflow" else "anabranch")
    case, arrays = (
        json.loads((folder / "case.json").read_text()),
        {**np.load(folder / "arrays.npz")},
    )
    steps = [x for x in case["runs"] if "error" not in x]
    runs = [(x, {name: arrays[key] for name, key in x.get("feeds", {}).items()}) for x in steps]
    clock, path, before = CLOCKS[options.clock], folder / case["graph"], peak_megabytes()
    start, ends, answers = clock(), [], []
    if system == "tensorflow":
        run = open_with_tensorflow(path, options.threads)
    elif system == "onnxruntime":
        run = open_with_onnxruntime(path, options.threads)
    else:
        run = open_with_anabranch(path, system)
    for step, feeds in runs:
        answers += zip(run(step, feeds), step["fetches"].values(), strict=False)
        ends += [clock() - start] * bool(step["fetches"])
    for found, key in answers:
        if arrays[key].dtype.kind in "fc":
            np.testing.assert_allclose(found, arrays[key], case["rtol"], case["atol"])
        else:
            np.testing.assert_array_equal(np.asarray(found, arrays[key].dtype), arrays[key])
    figures = {"first": ends[0] if ends else np.nan, "all": ends[-1] if ends else np.nan}
    if options.steady and ends:
        fetching = (each for each in runs if each[0]["fetches"])
        largest = partial(run, *max(fetching, key=lambda each: sum(map(np.size, each[1].values()))))
        stalls = [timed(largest, clock)[0] for _ in range(2)]
        figures["stall"] = max(*stalls, *np.diff(ends))
        figures["steady"] = best_time_within(largest, options.steady, clock)
    return figures | {"memory": peak_megabytes() - before}


def build(root):
    from models import detectors, keras_models

    builders = {name: partial(keras_models.build, x) for name, x in keras_models.MODELS.items()}
    for detector in detectors.ssd, detectors.faster_rcnn:
        builders[detector.__name__] = partial(detectors.build, detector)
    for name, write in builders.items():
        if ((folder := root / name) / "case.json").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        graph, batches, fetches = write(folder)
        run, arrays, steps = open_with_tensorflow(folder / graph), {}, []
        for at, feeds in enumerate(batches):
            step = {"signature": "serving_default"} if graph == "model" else {}
            step["feeds"] = {name: f"in{at}_{n}" for n, name in enumerate(feeds)}
            step["fetches"] = {name: f"out{at}_{n}" for n, name in enumerate(fetches)}
            arrays.update(zip(step["feeds"].values(), feeds.values(), strict=True))
            arrays.update(zip(step["fetches"].values(), run(step, feeds), strict=True))
            steps.append(step)
        np.savez(folder / "arrays.npz", **arrays)
        case = {"graph": graph, "rtol": 1e-3, "atol": 1e-4, "runs": steps}
        (folder / "case.json").write_text(json.dumps(case))


def add_arguments(parser):
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--build", action="store_true")
    parser.add_argument("--systems", nargs="*", default=["tensorflow", "auto", "native"])
    parser.add_argument("--threads", type=int, default=0, help="for each system; by default, all")
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--steady", type=float, default=0.5, help="seconds of steady runs, or 0")


def run(options):
    if options.build:
        in_new_process(build, options.folders[0])
    cases = sorted(path.parent for root in options.folders for path in root.rglob("case.json"))
    in_time = dict.fromkeys(set(options.systems) - {"tensorflow", "onnxruntime"}, 0)
    print(
        f"{'':36}{'':11}{'first s':>8}{'all s':>8}{'stall s':>8}{'steady ms':>11}{'memory MB':>11}"
    )
    for folder in cases:
        found = {
            system: in_new_process(measure, system, folder, options) for system in options.systems
        }
        for system, x in found.items():
            cells = "".join(f"{x.get(name, np.nan):8.2f}" for name in ("first", "all", "stall"))
            cells += f"{x.get('steady', np.nan) * 1e3:11.3f}"
            print(f"{folder.name:36}{system:11}{cells}{x['memory']:11.0f}", flush=True)
        for system in in_time if "tensorflow" in found else ():
            in_time[system] += not found[system]["first"] > max(
                2 * found["tensorflow"]["first"], 0.5
            )
    for system, count in sorted(in_time.items()) if "tensorflow" in options.systems else ():
        print(f"{system}: {count} of {len(cases)} answer within twice TensorFlow's time, or 0.5 s")
