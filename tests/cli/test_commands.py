"""The commands, as a user types them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anabranch as ab
from anabranch import dataflow as df
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import STRING, Model
from importers.records import F32, I32, const, node, write_with_init_op

SAVED_MODEL = Path(__file__).parents[1] / "importers" / "models" / "v2"


def numeral(codes):
    return bytes(codes.tolist()).partition(b"\0")[0].decode()


@pytest.fixture
def collatz(tmp_path):
    """Counts the steps from n down to 1, which from 0 never ends, and scales a vector."""
    with df.Graph() as graph:
        start = df.placeholder(ab.int32, (), "n")
        vector = df.placeholder(ab.float32, None, "v")

        def step(n, steps):
            return ab.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        steps = ab.while_loop(lambda n, _: n != 1, step, (start, ab.constant(0)))[1]
        df.identity(steps, name="steps")
        df.identity(vector * 2, name="file")
    df.write_graph(df.lower(graph), tmp_path / "collatz.pb")
    return "collatz.pb"


def refusal(result, status=1):
    assert (result.exit_code, result.stdout) == (status, "")
    return result.stderr


def test_run_infers_the_outputs_and_saves_them(anabranch, roman, engine):
    np.save("numbers.npy", [1994, 42])
    feed = "numbers=numbers.npy"
    assert (
        anabranch("run", roman, "--feed", feed, "-o", "out.npz", "--engine", engine).exit_code == 0
    )
    assert [*map(numeral, np.load("out.npz")["letters:0"])] == ["MCMXCIV", "XLII"]


@pytest.mark.parametrize("literal", ["[1, 2.5]", "(1, 2.5)", "1,2.5"])
def test_run_reads_literals_and_prints(anabranch, collatz, literal):
    result = anabranch("run", collatz, "--feed", "n:0=6", "--feed", f"v={literal}")
    assert result.stdout == "steps:0  int64[]\n8\nfile:0  float32[2]\n[2., 5.]\n"


def test_a_fetch_needs_only_its_own_feeds_and_keeps_its_spelling(anabranch, collatz):
    anabranch("run", collatz, "--feed", "v=inf", "--fetch", "file", "--output", "out.npz")
    assert dict(np.load("out.npz")) == {"file": np.inf}


@pytest.mark.parametrize("feeds", [[], ["--feed", "n=3"], ["--feed", "nn:0=3"]])
def test_a_missing_or_misspelt_feed_lists_the_inputs(anabranch, collatz, feeds):
    message = refusal(anabranch("run", collatz, *feeds))
    assert "n:0  int32[]" in message
    assert "v:0  float32, any shape" in message


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--feed", "n=2.5"], 1, "takes int32"),
        (["--feed", "n=[1]"], 1, "has shape ()"),
        (["--feed", "n=six"], 1, "neither a .npy file nor a literal"),
        (["--feed", "n=[[1], []]"], 1, "neither a .npy file nor a literal"),
        (["--feed", "n=absent.npy"], 1, "absent.npy: No such file"),
        (["--feed", "n=empty.npy"], 1, "not an array saved by numpy.save"),
        (["--feed", "n=torn.npy"], 1, "not an array saved by numpy.save"),
        (["--feed", "n=1", "--feed", "n:0=1"], 1, "fed twice"),
        (["--feed", "n=0", "--timeout", "0.1"], 1, "timed out"),
        (["--feed", "n=1", "--fetch", "stepz"], 1, "Did you mean 'steps'"),
        (["--feed", "n=1", "-o", "absent/out.npz"], 1, "absent/out.npz: No such file"),
        (["--signature", "other"], 1, "no signature 'other'"),
        (["--feed", "n"], 2, "NAME=FILE.npy|LITERAL"),
        (["-o", "out.txt"], 2, "must end in .npz"),
        (["--engine", "fast"], 2, "'native'"),
    ],
)
def test_run_refuses_with_the_cause(anabranch, collatz, words, status, cause):
    Path("empty.npy").touch()
    Path("torn.npy").write_bytes(b"\x93NUMPY\1\0\4\0{((\n")
    assert cause in refusal(anabranch("run", collatz, "--fetch", "steps", *words), status)


@pytest.mark.parametrize("command", ["run", "inspect", "bench", "draw -o a.svg", "convert -o a.pb"])
def test_a_bad_file_gets_one_message(anabranch, command):
    Path("notes.pb").write_text("not a graph")
    for path in ("notes.pb", "absent.pb"):
        assert path in refusal(anabranch(*command.split(), path))


def test_a_size_past_64_bits_is_a_wrong_call(anabranch, roman):
    result = anabranch("convert", roman, "-o", "a.mlir", "--input", f"numbers={2**64}")
    assert "is not a shape" in refusal(result, 2)


def test_a_cycle_is_named_though_it_hides_the_outputs(anabranch):
    nodes = node("y", "Neg", "z", T=F32), node("z", "Neg", "y", T=F32)
    write_model(Model(nodes), "cycle.pb")
    assert "'y', 'z' form a cycle" in refusal(anabranch("run", "cycle.pb"))


def test_a_saved_model_goes_by_its_signature(anabranch):
    facts = json.loads(anabranch("inspect", SAVED_MODEL, "--json").stdout)
    feeds = {
        each["name"]: np.ones([size or 2 for size in each["shape"]], each["dtype"])
        for each in facts["inputs"]
    }
    words = [f"--feed={name}={json.dumps(value.tolist())}" for name, value in feeds.items()]
    anabranch("run", SAVED_MODEL, *words, "-o", "out.npz")
    expected = ab.load(SAVED_MODEL).signatures[facts["signature"]](**feeds)
    np.testing.assert_equal(dict(np.load("out.npz")), expected)


def test_inspect_tells_what_goes_in_and_out_and_what_is_inside(anabranch, collatz):
    facts = json.loads(anabranch("inspect", collatz, "--json", "--input", "v=?,3").stdout)
    ports = {each["name"]: each["shape"] for each in facts["inputs"] + facts["outputs"]}
    assert ports == {"n:0": [], "v": [None, 3], "steps:0": [], "file:0": [None, 3]}
    assert [each["depth"] for each in facts["loops"] + facts["branches"]] == [0, 1]
    assert (facts["compiles"], facts["missing_ops"]) == (True, [])
    assert "Compiles: yes" in anabranch("inspect", collatz).stdout


def test_inspect_lists_missing_ops_and_shows_control_characters_as_text(anabranch):
    Path("model.pbtxt").write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'
        'node { name: "y\\033[2J" op: "Mystery" input: "x" }\n'
    )
    result = anabranch("inspect", "model.pbtxt")
    assert result.exit_code == 0
    assert "Mystery  in y\\x1b[2J" in result.stdout
    assert "Compiles: no" in result.stdout
    assert "Mystery" in refusal(anabranch("run", "model.pbtxt", "--feed", "x=1"))


def test_inspect_tells_that_a_file_lacks_the_values_of_its_variables(anabranch):
    Path("model.pbtxt").write_text(
        'node { name: "w" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }\n'
        'attr { key: "shape" value { shape { dim { size: 2 } } } } }\n'
        'node { name: "x" op: "Mystery" }\n'
        'node { name: "y" op: "Mul" input: ["w", "x"] attr { key: "T" value { type: DT_FLOAT } } }'
    )
    facts = json.loads(anabranch("inspect", "model.pbtxt", "--json", "--input=x=3,1").stdout)
    assert (facts["variables_without_values"], facts["compiles"]) == (["w"], True)
    assert [(each["dtype"], each["shape"]) for each in facts["outputs"]] == [("float32", [3, 2])]


def test_convert_writes_a_structured_graph_with_the_same_names(anabranch, collatz):
    assert "--input 'v:0=?,3'" in refusal(anabranch("convert", collatz, "-o", "out.pb"))
    assert "not a shape" in refusal(anabranch("convert", collatz, "-o", "a.pb", "--input=v=x"), 2)
    assert anabranch("convert", collatz, "-o", "out.pb", "--input", "v=").exit_code == 0
    converted = ab.load("out.pb")
    assert converted.run(["steps:0", "file:0"], {"n:0": 27, "v:0": 4}) == [111, 8]
    assert "Switch" not in {op.type for op in converted.graph.get_operations()}


def test_convert_writes_an_object_for_the_cpu_that_is_named(anabranch, collatz):
    command = "convert", collatz, "--input", "v=?", "--target"
    assert anabranch(*command, "aarch64", "-o", "steps.o").exit_code == 0
    assert Path("steps.o").read_bytes()[18] == 183  # ELF's number for that machine
    assert "int steps(" in Path("steps.h").read_text()
    assert "x86-64, avx2" in refusal(anabranch(*command, "z80", "-o", "other.o"))
    assert "only a .o or a .so" in refusal(anabranch(*command, "avx2", "-o", "other.pb"))


@pytest.mark.peers
def test_convert_to_onnx(anabranch, roman):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert anabranch("convert", roman, "-o", "roman.onnx").exit_code == 0
    feeds = {"numbers:0": np.array([1066], np.int32)}
    (letters,) = onnxruntime.InferenceSession("roman.onnx").run(["letters:0"], feeds)
    assert numeral(letters[0]) == "MLXVI"


def test_an_input_of_a_signature_may_lie_inside_the_graph(anabranch):
    Path("saved_model.pbtxt").write_text("""meta_graphs { graph_def {
        node { name: "s" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "parsed" op: "StringToNumber" input: "s" }
        node { name: "y" op: "Neg" input: "parsed" attr { key: "T" value { type: DT_FLOAT } } } }
        signature_def { key: "serving_default" value {
            inputs { key: "x" value { name: "parsed:0" tensor_shape { dim { size: 2 } } } }
            outputs { key: "y" value { name: "y:0" } } } } }""")
    assert "Inputs\n  x  float32[2]\n" in anabranch("inspect", ".").stdout
    assert "-3" in anabranch("run", ".", "--feed", "s=3").stdout
    assert anabranch("convert", ".", "-o", "out.pb").exit_code == 0
    assert ab.load("out.pb").run("y:0", {"x:0": [1, 2]}).tolist() == [-1, -2]


def test_bench_reports_the_first_run_and_the_later_ones(anabranch, collatz):
    result = anabranch("bench", collatz, "--fetch=steps", "--feed=n=27", "--seconds=0")
    assert [line.split()[0] for line in result.stdout.splitlines()] == [
        *("first", "second", "median", "fastest", "slowest")
    ]
    assert "of 3 runs" in result.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_stays_out_of_the_results(roman):
    terminal, device = os.openpty()
    command = [sys.executable, "-m", "anabranch", "run", roman, "--feed", "numbers=[4]"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=device, env=environment) as run:
        os.close(device)
        shown = b""
        try:
            while chunk := os.read(terminal, 4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            pass
        os.close(terminal)
        assert run.stdout.read().startswith(b"letters:0  int32[1, ")
    assert b"Compiling and running" in shown


def test_the_version_needs_no_installation(anabranch):
    assert anabranch("--version").stdout == f"anabranch, version {ab.__version__}\n"


@pytest.mark.parametrize("text", ["123", "true", "word"])
def test_a_string_feed_that_looks_like_a_number_stays_text(anabranch, text):
    Path("echo.pbtxt").write_text("""
        node { name: "s" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "say" op: "PrintV2" input: "s" }""")
    assert (
        anabranch("run", "echo.pbtxt", "--feed", f"s={text}", "--fetch", "say").stderr
        == text + "\n"
    )


def test_an_endless_init_op_is_timed_out_by_run_and_left_alone_by_inspect(anabranch):
    with df.Graph() as graph:
        v = ab.Variable(0.0)
        df.assign(v, ab.while_loop(lambda x: x >= 0, abs, ab.constant(1.0)), name="init")
        df.identity(v * 2, name="y")
    write_with_init_op(graph, Path())
    facts = json.loads(anabranch("inspect", ".", "--fetch", "y", "--json").stdout)
    assert (facts["compiles"], facts["variables_without_values"]) == (True, [])
    assert "time" in refusal(anabranch("run", ".", "--fetch", "y", "--timeout", 0.1))


def test_an_archive_feeds_all_its_arrays_or_one(anabranch, collatz):
    np.savez("all.npz", n=27)
    np.savez("one.npz", 27)
    expected = anabranch("run", collatz, "--feed", "n=27").stdout
    for feed in "all.npz", "n=all.npz", "n=one.npz":
        assert anabranch("run", collatz, "--feed", feed).stdout == expected
    Path("bad.npz").write_text("no archive")
    assert "is not an archive" in refusal(anabranch("run", collatz, "--feed", "bad.npz"))


def test_bench_makes_up_the_inputs_that_it_lacks(anabranch):
    result = anabranch("bench", SAVED_MODEL, "--seconds", 0)
    assert "Made up x  float32[1, 140]" in result.stdout and "median" in result.stdout


def test_convert_keeps_the_names_of_a_signature(anabranch):
    assert anabranch("convert", SAVED_MODEL, "-o", "m.pb").exit_code == 0
    assert ab.load("m.pb").run("y:0", {"x:0": np.zeros((1, 140))}).tolist() == [[0.5, -1]]


def test_convert_fixes_a_flag_and_takes_written_weights(anabranch):
    with df.Graph() as graph:
        x, training = df.placeholder(ab.float64, (), "x"), df.placeholder(ab.bool, None, "training")
        mean = ab.Variable(2.0)
        df.identity(x - ab.cond(training, lambda: mean.assign(x), mean.read_value), name="y")
    df.write_graph(df.Session(graph).with_weights({mean: 3.0}).graph, "trained.pb")
    words = "convert", "trained.pb", "--fetch", "y", "--feed", "training=false", "-o"
    assert anabranch(*words, "m.mlir").exit_code == anabranch(*words, "m.pb").exit_code == 0
    assert ab.load("m.pb").run("y:0", {"x:0": 10}) == 7


def test_inspect_counts_the_nodes_of_functions_and_needs_no_weights(anabranch):
    Path("bare").mkdir()
    Path("bare/saved_model.pb").write_bytes((SAVED_MODEL / "saved_model.pb").read_bytes())
    result = anabranch("inspect", "bare")
    assert "the weights are left out" in result.stderr
    assert "of them in functions" in result.stdout and "Compiles: yes" in result.stdout


def test_inspect_says_where_to_cut_off_a_missing_op_in_a_function(anabranch):
    Path("m.pbtxt").write_text("""
        node { name: "call" op: "f" }
        node { name: "y" op: "Neg" input: "call" attr { key: "T" value { type: DT_FLOAT } } }
        library { function {
            signature { name: "f" output_arg { name: "y" type: DT_FLOAT } }
            node_def { name: "odd" op: "Unheard" } ret { key: "y" value: "odd:y:0" } } }
    """)
    assert "give --input or --feed call:0)" in anabranch("inspect", "m.pbtxt").stdout
    assert anabranch("run", "m.pbtxt", "--feed", "call:0=3").stdout == "y:0  float32[]\n-3.\n"
    advice = anabranch("inspect", "m.pbtxt", "--fetch", "call").stdout
    assert "inside a function cannot be fed. Export" in advice


def test_a_text_or_a_files_bytes_are_fed_as_a_batch_of_one(anabranch):
    nodes = node("s", "Placeholder", dtype=STRING, shape=(None,)), node("n", "StringLength", "s")
    write_model(Model(nodes, producer=1000), "m.pb")
    Path("a.wav").write_bytes(b"RIFF\0\0")
    for feed, length in ("@a.wav", 6), ("some words", 10), ('"@you"', 4):
        assert anabranch("run", "m.pb", "--feed", f"s={feed}").stdout.endswith(f"[{length}]\n")
    assert "takes strings" in anabranch("run", "m.pb", "--feed", "s=[1]").stderr
    saved = anabranch("run", "m.pb", "--feed", "s=@a.wav", "--fetch", "s", "-o", "s.npz")
    assert "ends in a zero byte" in saved.stderr


def test_bench_makes_up_longer_inputs_if_short_ones_fail(anabranch):
    nodes = (
        node("x", "Placeholder", dtype=F32, shape=(None, None)),
        const("widths", [[0, 0], [9, 9]], I32),
        node("y", "MirrorPad", "x", "widths", T=F32, mode="REFLECT"),
    )
    write_model(Model(nodes, producer=1000), "m.pb")
    result = anabranch("bench", "m.pb", "--seconds", "0", "--engine", "reference")
    assert (result.exit_code, "Made up x:0  float32[1, 64]" in result.stdout) == (0, True)


def test_inspect_compiles_a_model_of_strings(anabranch):
    Path("m.pbtxt").write_text("""
        node { name: "s" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "n" op: "StringLength" input: "s" }
    """)
    assert "Compiles: yes" in anabranch("inspect", "m.pbtxt", "--input", "s=?").stdout


@pytest.mark.peers
def test_draw_writes_png(anabranch, roman):
    pytest.importorskip("pygraphviz")
    assert anabranch("draw", roman, "-o", "m.png").exit_code == 0
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")
