"""Each op against TensorFlow's recorded answers: at once, compiled, and with unknown sizes."""

from collections import defaultdict

import numpy as np
import pytest

import anabranch as ab
from anabranch import arrays as xp
from anabranch.importers.tensorflow.ops import OPS, initial_random_state
from anabranch.tracing.cells import Cell
from anabranch.tracing.tensor import to_tensor
from importers.ops.cases import CASES
from importers.ops.table import (
    THOROUGH,
    Fixed,
    Setting,
    Several,
    array_of,
    attribute,
    load_answers,
)

_, ANSWERS = load_answers()
SIZED_BY_DATA = (
    *("Unique", "Segment", "SparseSegment", "SparseFill", "Ragged", "NonMax", "CTC", "Where"),
    *("DenseToDenseSet", "ListDiff", "Dynamic", "ParallelDynamic", "SparseAdd", "SparseSlice"),
    *("SparseBincount", "SparseSplit", "SparseSparse", "SparseReduceMaxS", "SparseReduceSumS"),
)
FAMILIES = defaultdict(list)
for _case in CASES:
    FAMILIES[OPS[_case.op].function.__module__.rpartition(".")[2]].append(_case)


def undefined_outputs(case):
    """Vectors that were not asked for, and what batch normalization sets only when training."""
    if not case.attrs.get("compute_v", case.attrs.get("compute_uv", True)):
        return (1, 2)
    if case.op not in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        return ()
    return (5,) if case.attrs.get("is_training", True) else (3, 4, 5)


def kernel_of(case):
    attrs = ANSWERS[case.key]["attrs"]
    return OPS[case.op].configure({name: attribute(value) for name, value in attrs.items()})


def as_importer(function):
    """`function` as code of the package, which gets plain tensors and is run, not captured."""
    return eval("lambda *args: function(*args)", {"__name__": "anabranch", "function": function})


def apply(case, inputs):
    kernel, inputs = kernel_of(case), [to_tensor(x) for x in inputs]
    if "state" not in kernel.op.context:
        return kernel(*inputs)
    state = Cell(initial_random_state(kernel.attrs))
    return kernel(*inputs, state=state) + kernel(*inputs, state=state)


def compare(case, outputs):
    expected = ANSWERS[case.key]["outputs"]
    assert len(outputs) == len(expected), str(case)
    for number, (output, want) in enumerate(zip(outputs, expected, strict=True)):
        if number in undefined_outputs(case):
            continue
        got, message = np.asarray(output), f"output {number} of {case}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), message
        if want.dtype.kind in "fc":
            tolerance = 100 * np.finfo(want.dtype).eps
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=message)
        else:
            np.testing.assert_array_equal(got, want, err_msg=message)


def arguments_of(case):
    """The argument of the op that each input belongs to."""
    pairs = zip(OPS[case.op].inputs, case.arguments, strict=True)
    return [argument for argument, x in pairs for _ in (x if type(x) is Several else [x])]


def spec_of(case, x, argument, open_sizes):
    """How an input is passed at run time, or None if it is a constant."""
    array, loose = array_of(x), open_sizes and not case.static
    if argument.known or (type(x) is Setting and not loose):
        return None
    unknown = loose and not isinstance(x, Setting | Fixed)
    return ab.TensorSpec([None] * array.ndim if unknown else array.shape, array.dtype)


def run_compiled(cases, engine, open_sizes):
    """The outputs of each case, and their shapes while tracing. One function holds them all."""
    specs = {
        (i, j): spec
        for i, case in enumerate(cases)
        for j, pair in enumerate(zip(case.inputs, arguments_of(case), strict=True))
        if (spec := spec_of(case, *pair, open_sizes))
    }
    shapes = []

    def everything(*arguments):
        fed = dict(zip(specs, arguments, strict=True))
        outputs = [
            apply(case, [fed.get((i, j), array_of(x)) for j, x in enumerate(case.inputs)])
            for i, case in enumerate(cases)
        ]
        shapes[:] = [[output.shape for output in each] for each in outputs]
        return outputs

    compiled = ab.function(
        as_importer(everything), input_signature=list(specs.values()), engine=engine
    )
    return compiled(*(array_of(cases[i].inputs[j]).copy() for i, j in specs)), shapes


@pytest.mark.parametrize("family", FAMILIES)
def test_ops_on_concrete_tensors_answer_as_tensorflow_does(family):
    for case in FAMILIES[family]:
        kernel, inputs = kernel_of(case), [array_of(x) for x in case.inputs]
        assert kernel.input_types == tuple(x.dtype for x in inputs), str(case)
        if case.fails:
            with pytest.raises((ab.ExecutionError, ValueError)):
                apply(case, inputs)
                pytest.fail(f"{case} did not fail")
        else:
            outputs = apply(case, inputs)
            compare(case, outputs)
            assert kernel.output_types == tuple(
                x.dtype for x in outputs[: len(kernel.output_types)]
            )


@pytest.mark.parametrize("open_sizes", [False, True], ids=["known sizes", "unknown sizes"])
@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_ops_answer_as_tensorflow_does(family, open_sizes, engine):
    cases = [case for case in FAMILIES[family] if not case.fails]
    if engine == "native" and not THOROUGH:
        cases = cases[:: 8 if open_sizes else 2]
    results, shapes = run_compiled(cases, engine, open_sizes)
    for case, outputs, traced in zip(cases, results, shapes, strict=True):
        compare(case, outputs)
        if not open_sizes and not case.op.startswith(SIZED_BY_DATA):
            assert None not in sum(traced, ()), f"{case} loses a known size"


def test_compiled_ops_fail_where_tensorflow_does(engine):
    cases = [case for case in CASES if case.fails]
    for case in cases if THOROUGH or engine == "reference" else cases[::4]:
        with pytest.raises((ab.ExecutionError, ValueError)):
            run_compiled([case], engine, open_sizes=True)
            pytest.fail(f"{case} did not fail")


def test_known_sizes_survive_shape_arithmetic():
    def call(name, *inputs, **attrs):
        inputs = [xp.asarray(x, xp.int32) if isinstance(x, int | list) else x for x in inputs]
        return OPS[name].function(*inputs, **attrs)

    shapes = []

    def model(x):
        shape = call("Shape", x)
        batch, nothing = shape[0], shape[:0]
        flat = call("Reshape", x, xp.concat([nothing, call("Prod", shape[:2], 0)[None], shape[2:]]))
        wider = xp.stack([xp.stack([batch, 0]), *xp.asarray([[0, 0], [1, 1]], xp.int32)])
        back = call("Reshape", flat, xp.stack([batch, -1]))
        shapes.extend([flat.shape, call("Pad", x, wider).shape, back.shape])

    ab.function(
        as_importer(model), input_signature=[ab.TensorSpec([None, 3, 4], ab.float32)]
    ).trace()
    assert shapes == [(None, 4), (None, 3, 6), (None, 12)]


def test_a_numeric_check_runs_though_only_a_control_edge_needs_it(engine, tmp_path):
    path = tmp_path / "checked.pbtxt"
    is_float = "value { type: DT_FLOAT }"
    path.write_text(f"""
        node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" {is_float} }} }}
        node {{ name: "check" op: "CheckNumerics" input: "x" attr {{ key: "T" {is_float} }}
                attr {{ key: "message" value {{ s: "the loss" }} }} }}
        node {{ name: "y" op: "Neg" input: "x" input: "^check" attr {{ key: "T" {is_float} }} }}
    """)
    session = ab.load(path, engine=engine)
    assert session.run("y:0", {"x:0": np.float32(2)}) == -2
    with pytest.raises(ab.ExecutionError, match="the loss"):
        session.run("y:0", {"x:0": np.float32("nan")})
