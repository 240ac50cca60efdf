"""A file can run no code, can touch no other file, and its names stay text."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import STRING, Model
from anabranch.importers.tensorflow.ops.registry import OPS
from importers.records import F32, I32, const, node

REACHING_OUT = """
    ReadFile WriteFile Save SaveV2 SaveSlices Restore RestoreV2 RestoreSlice MergeV2Checkpoints
    MatchingFiles ImmutableConst DebugIdentity DebugIdentityV2
    CreateSummaryFileWriter TFRecordReaderV2 PyFunc PyFuncStateless EagerPyFunc XlaCallModule Abort
"""


def test_no_op_that_opens_a_file_or_calls_out_is_implemented():
    import anabranch.importers.tensorflow.operations  # noqa: F401 (it fills OPS)

    assert "PrintV2" in OPS
    assert OPS.keys().isdisjoint(REACHING_OUT.split())


@pytest.mark.parametrize("engine", ["auto", "native", "reference"])
@pytest.mark.parametrize("op", ["WriteFile", "PrintV2"])
def test_a_graph_writes_no_file(tmp_path, engine, op):
    target = tmp_path / "written"
    writers = {
        "WriteFile": node("go", op, "path", "path"),
        "PrintV2": node("go", op, "path", output_stream=f"file://{target}"),
    }
    write_model(Model((const("path", bytes(target), STRING), writers[op])), tmp_path / "graph.pb")
    with pytest.raises(ab.UnsupportedError, match=op):
        ab.load(tmp_path / "graph.pb", engine).run("go")
    assert not target.exists()


def test_an_init_op_writes_no_file(tmp_path):
    target = tmp_path / "written"
    (tmp_path / "saved_model.pbtxt").write_text(f"""meta_graphs {{
        graph_def {{
            node {{ name: "path" op: "Const"
                attr {{ key: "dtype" value {{ type: DT_STRING }} }}
                attr {{ key: "value" value {{
                    tensor {{ dtype: DT_STRING string_val: "{target.as_posix()}" }} }} }} }}
            node {{ name: "write" op: "WriteFile" input: "path" input: "path" }}
            node {{ name: "init" op: "NoOp" input: "^write" }}
        }}
        collection_def {{ key: "legacy_init_op" value {{ node_list {{ value: "init" }} }} }}
    }}""")
    assert ab.load(tmp_path).run("path:0") == target.as_posix().encode()
    assert not target.exists()


def test_names_and_messages_never_reach_llvm_text(tmp_path):
    name = 'MARK" }\n@g = global i8 0 ; \\00 {0} %s \u202e'
    nodes = (
        node(name, "Placeholder", dtype=I32, shape=()),
        const(f"{name}/table", [1, np.inf]),
        node(f"{name}/row", "Gather", f"{name}/table", name, Tparams=F32, Tindices=I32),
        node(f"{name}/y", "CheckNumerics", f"{name}/row", T=F32, message=name),
    )
    write_model(Model(nodes), tmp_path / "graph.pb")
    session = ab.load(tmp_path / "graph.pb", "native")
    function = session.function([f"{name}:0"], [f"{name}/y:0"])
    assert "MARK" not in function.trace(np.int32(0)).llvm_ir()
    assert session.run(f"{name}/y:0", {f"{name}:0": 0}) == 1
    for index, expected in (1, f"{name}: the tensor holds"), (2, repr(f"{name}/row")):
        with pytest.raises(ab.ExecutionError) as caught:
            session.run(f"{name}/y:0", {f"{name}:0": index})
        assert expected in str(caught.value)
