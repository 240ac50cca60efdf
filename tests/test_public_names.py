"""The public names stay for ever, so each is listed here and in the manual on purpose."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df

ROOT = Path(__file__).parents[1]

MODULES = {
    ab: """
        Builder Computation Error ExecutionError Function GraphError Tensor TensorArray TensorSpec
        UnsupportedError Variable abs acos acosh add all any arange argmax argmin argsort asarray
        asin asinh astype atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or
        bitwise_right_shift bitwise_xor bool broadcast_arrays broadcast_shapes broadcast_to can_cast
        callback case ceil check checkpoint clip collective concat cond conj constant copysign cos
        cosh implicit complex64 complex128 fft float16
        count_nonzero cumulative_prod cumulative_sum custom_jvp custom_vjp dataflow device devices
        diff divide dynamic_slice dynamic_update_slice e einsum empty empty_like equal erf erfc
        execute_fn_for_device exp expand_dims expm1 export eye finfo flip float32 float64 floor
        floor_divide fori_loop from_dlpack full full_like function grad greater greater_equal
        hessian hypot iinfo imag inf int16 int32 int64 int8 isdtype isfinite isin isinf isnan
        jacobian jvp less less_equal lgamma linalg linspace load log log10 log1p log2 log_softmax
        logaddexp logical_and logical_not logical_or logical_xor logsumexp map_fn matmul
        matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan negative
        newaxis nextafter nonzero not_equal ones ones_like permute_dims pi positive pow print prod
        random real reciprocal remainder repeat reshape result_type roll round scan searchsorted
        shape sigmoid sign signbit sin sinh softmax sort sqrt square squeeze stack static_shape std
        stop_gradient
        subtract sum switch_case take take_along_axis tan tanh tensordot tile top_k tree tril triu
        trunc uint16 uint32 uint64 uint8 unique_all unique_counts unique_inverse unique_values
        unstack value_and_grad var vecdot vjp vmap where while_loop zeros zeros_like
        profile to_jax to_torch
    """,
    ab.collective: "all_gather all_reduce broadcast_recv broadcast_send rank size",
    ab.linalg: """
        batch_dot cholesky cross det diagonal dynamic_slice_in_minor_dims
        dynamic_update_slice_in_minor_dims inv lu_factor lu_solve matmul matrix_norm matrix_power
        matrix_transpose norm outer slice_in_minor_dims slogdet solve tensordot trace
        transpose_in_minor_dims triangular_solve update_slice update_slice_in_minor_dims vecdot
        vector_norm eig eigvals eigh eigvalsh expm lstsq matrix_rank pinv qr svd svdvals
    """,
    ab.fft: """
        fft fftfreq fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftfreq rfftn
    """,
    ab.random: """
        bernoulli beta categorical choice exponential fold_in gamma key multivariate_normal normal
        permutation poisson randint split uniform
    """,
    ab.tree: "leaves map",
    df: """
        Graph Session assign assign_add assign_sub control_dependencies control_trigger enter exit
        functionalize global_variables_initializer group identity loop_cond lower merge
        next_iteration placeholder switch with_dependencies write_graph
    """,
}

ARRAY = """
    T all any argmax argmin argsort astype at clip copy cumprod cumsum dot dtype flatten item mT max
    mean min ndim nonzero numpy prod ravel repeat reshape round shape size squeeze std sum swapaxes
    take tolist transpose var
"""


def instances():
    function = ab.function(ab.sin)
    with df.Graph() as graph:
        tensor, variable = df.placeholder(ab.float32), ab.Variable(0)
    return [
        (ab.constant(0), "at numpy " + " ".join(public(np.zeros(())))),
        (ab.constant([0]).at[0], "add get max min multiply set"),
        (ab.Variable(0), ARRAY + "assign assign_add assign_sub name read_value"),
        (
            ab.TensorArray(ab.float32),
            "concat dtype dynamic_size element_shape gather read scatter size split stack unstack"
            " write",
        ),
        (ab.TensorSpec((), ab.float32), "dtype shape"),
        (function, "trace"),
        (function.trace(0.0), "assembly llvm_ir name ptx stablehlo"),
        (
            ab.Builder("b"),
            "build call conditional constant get_tuple_element indexed_conditional name parameter"
            " tuple while_loop",
        ),
        (ab.custom_jvp(ab.sin), "defjvp defjvps"),
        (ab.custom_vjp(ab.sin), "defvjp"),
        (graph, "get_operation_by_name get_operations get_tensor_by_name"),
        (tensor, ARRAY + "device graph name op to_device"),
        (tensor.op, "control_inputs device graph inputs name outputs type update_input"),
        (
            variable,
            ARRAY + "assign assign_add assign_sub device graph initializer name op read_value"
            " to_device",
        ),
        (df.Session(graph), "function graph run signatures weights with_weights"),
    ]


def public(item):
    return {name for name in dir(item) if not name.startswith("_")}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_has_its_names_and_no_others(module):
    expected = set(MODULES[module].split())
    assert public(module) == expected
    assert {name for name in module.__all__ if not name.startswith("__")} == expected
    assert all(hasattr(module, name) for name in module.__all__)


def test_an_object_has_its_attributes_and_no_others():
    for item, names in instances():
        assert public(item) == set(names.split()), type(item)


def test_the_manual_lists_every_name():
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/api.md").read_text()))
    names = " ".join([*MODULES.values(), *(names for _, names in instances())])
    numpys_own = public(np.zeros(())) - set(ARRAY.split())
    assert set(names.split()) - numpys_own - set(re.findall(r"\w+", code)) == set()


def test_the_version_is_that_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert ab.__version__ == project["version"]


def test_importing_leaves_the_heavy_parts_for_later(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    script = "import sys, anabranch; print(*sys.modules); anabranch.dataflow.Graph()"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"anabranch.dataflow", "google.protobuf", "jax", "llvmlite", "mpi4py", "rich", "scipy"}
    assert heavy.isdisjoint(loaded) and "anabranch.capture" not in loaded


def test_running_a_model_does_without_the_front_end_for_python(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    graph = ROOT / "tests/dataflow/recorded/raw_count_to_ten/graph.pbtxt"
    script = f"""if True:
        import sys, anabranch as ab
        session = ab.load({str(graph)!r}, "native")
        print(session.run("exit:0"), session.run("exit:0"), ab.Error.__name__, *sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert output[:3] == ["10", "10", "Error"] and "anabranch.capture" not in output
