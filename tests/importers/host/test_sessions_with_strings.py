"""What a session does with strings and tables, beyond the answers of single ops."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anabranch as ab
from anabranch.dataflow import compiling
from anabranch.exporters.graphdef.writing import write_model
from anabranch.importers.tensorflow.files.records import STRING, Model
from anabranch.importers.tensorflow.host import tables
from importers.records import F32, I32, const, node

I64 = np.dtype("int64")


@pytest.fixture
def load(tmp_path, engine):
    """A SavedModel of these nodes, whose init op is the node `init`, if there is one."""

    def load(*nodes):
        path = tmp_path / "model" / "saved_model.pbtxt"
        path.parent.mkdir(exist_ok=True)
        write_model(Model(nodes, producer=1000), path, as_text=True)
        init = 'collection_def { key: "legacy_init_op" value { node_list { value: "init" } } }'
        init *= any(each.name == "init" for each in nodes)
        path.write_text(f"meta_graphs {{ graph_def {{ {path.read_text()} }} {init} }}")
        return ab.load(path.parent, engine)

    return load


def vocabulary(path):
    return (
        node("table", "HashTableV2", key_dtype=STRING, value_dtype=I64),
        const("path", bytes(path), STRING),
        node(
            "init", "InitializeTableFromTextFileV2", "table", "path", key_index=-2, value_index=-1
        ),
        node("x", "Placeholder", dtype=STRING),
        const("unknown", -1, I64),
        node("y", "LookupTableFindV2", "table", "x", "unknown", Tin=STRING, Tout=I64),
    )


@pytest.fixture
def assets(tmp_path):
    (tmp_path / "model" / "assets").mkdir(parents=True)
    (tmp_path / "model" / "assets" / "words.txt").write_bytes(b"zero\r\none\ntwo\n")
    (tmp_path / "outside.txt").write_text("one\n")
    return tmp_path / "model" / "assets"


def test_a_new_string_compiles_nothing_and_threads_keep_theirs_apart(load, monkeypatch):
    session = load(
        node("x", "Placeholder", dtype=STRING),
        node("loud", "StringUpper", "x"),
        node("y", "Add", "loud", "x", T=STRING),
    )
    assert session.run("y:0", {"x:0": b"a\0"}).item() == b"A\0a\0"
    monkeypatch.delattr(compiling.Compiler, "_trace")
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: session.run("y:0", {"x:0": f"n{n}"}).item(), range(200))
    assert list(found) == [b"N%dn%d" % (n, n) for n in range(200)]
    with pytest.raises(TypeError, match="takes strings, found int"):
        session.run("y:0", {"x:0": 3})


def test_a_table_is_read_from_the_assets_wherever_they_were_exported(load, assets, tmp_path):
    session = load(*vocabulary(tmp_path / "elsewhere" / "words.txt"))
    for each in session, session.with_weights({}):
        assert each.run("y:0", {"x:0": ["two", "zero", "six"]}).tolist() == [2, 0, -1]


@pytest.mark.parametrize("how", ["absolute", "relative", "link"])
def test_no_file_outside_the_assets_is_read(load, assets, tmp_path, how):
    (assets / "link").symlink_to(tmp_path / "outside.txt")
    paths = {"absolute": tmp_path / "outside.txt", "relative": assets / "../../outside.txt"}
    session = load(*vocabulary(paths.get(how, assets / "link")))
    with pytest.raises(ab.GraphError, match=r"which is not in|leaves the model's folder"):
        session.run("y:0", {"x:0": "one"})


def test_a_bare_graph_reads_no_file_and_its_table_says_that_it_is_empty(assets, engine):
    write_model(Model(vocabulary(assets / "words.txt")), assets / "graph.pb")
    session = ab.load(assets / "graph.pb", engine)
    with pytest.raises(ab.ExecutionError, match="'table' is not initialized"):
        session.run("y:0", {"x:0": "one"})
    with pytest.raises(ab.UnsupportedError, match="only from the assets of a SavedModel"):
        ab.load(assets / "graph.pb", "native").run("init")


def test_a_table_of_integers_is_compiled_in_so_that_it_can_be_exported(load, tmp_path):
    session = load(
        node("table", "HashTableV2", key_dtype=I64, value_dtype=F32),
        const("keys", [9, -2, 4], I64),
        const("values", [0.5, 1.5, 2.5]),
        node("init", "LookupTableImportV2", "table", "keys", "values", Tin=I64, Tout=F32),
        node("x", "Placeholder", dtype=I64),
        const("unknown", -1),
        node("y", "LookupTableFindV2", "table", "x", "unknown", Tin=I64, Tout=F32),
    )
    keys, expected = np.int64([4, 10, -2, -3, 9, 5]), [2.5, -1, 1.5, -1, 0.5, -1]
    assert session.run("y:0", {"x:0": keys}).tolist() == expected
    ab.export(session.function("x:0", "y:0").trace(keys), tmp_path / "lookup.pb")
    assert ab.load(tmp_path / "lookup.pb").run("output_0:0", {"x:0": keys}).tolist() == expected


@pytest.mark.parametrize("most_compiled", [0, 3])
def test_tables_of_strings_share_some_keys_and_meet_new_ones(load, monkeypatch, most_compiled):
    monkeypatch.setattr(tables, "_MOST_COMPILED_STRINGS", most_compiled)
    first, second = {b"a": b"b", b"c": b"", b"b": b"z"}, {b"": b"a", b"b": b"c", b"q!": b"q"}
    types = {"Tin": STRING, "Tout": STRING}

    def table(name, entries, keys):
        return (
            node(name, "HashTableV2", key_dtype=STRING, value_dtype=STRING),
            const(f"{name}/k", list(entries), STRING),
            const(f"{name}/v", list(entries.values()), STRING),
            node(f"{name}/fill", "LookupTableImportV2", name, f"{name}/k", f"{name}/v", **types),
            node(f"{name}/found", "LookupTableFindV2", name, keys, "unknown", **types),
        )

    session = load(
        node("x", "Placeholder", dtype=STRING),
        node("unknown", "Placeholder", dtype=STRING),
        node("made", "StringLower", "x"),
        *table("first", first, "made"),
        *table("second", second, "first/found"),
        node("init", "NoOp", "^first/fill", "^second/fill"),
    )
    for texts, unknown in ([b"A", b"b", b"C", b"", b"z", b"New"], b"q!"), ([b"q"], b"?"), ([], b""):
        middle = [first.get(text.lower(), unknown) for text in texts]
        found = session.run(
            ["first/found:0", "second/found:0"], {"x:0": texts, "unknown:0": unknown}
        )
        assert [x.tolist() for x in found] == [middle, [second.get(x, unknown) for x in middle]]


def test_a_function_may_go_through_strings_but_not_return_them(load):
    session = load(
        node("x", "Placeholder", dtype=I32),
        node("text", "AsString", "x", T=I32),
        node("y", "StringLength", "text"),
    )
    digits = session.function("x:0", "y:0")
    assert [int(digits(np.int32(n))) for n in (7, -1234, 50)] == [1, 5, 2]
    with pytest.raises(ab.UnsupportedError, match="'text' gives strings"):
        session.function("x:0", "text:0")


def test_a_run_that_fails_leaves_tables_and_strings_as_they_were(load):
    types = {"Tin": I64, "Tout": I64}
    session = load(
        node("table", "MutableHashTableV2", key_dtype=I64, value_dtype=I64),
        node("name", "VarHandleOp", dtype=STRING, shape=()),
        *(node(x, "Placeholder", dtype=I64, shape=(None,)) for x in ("new", "values", "old")),
        node("text", "Placeholder", dtype=STRING, shape=()),
        node("ok", "Placeholder", dtype=np.dtype(bool), shape=()),
        node("add", "LookupTableInsertV2", "table", "new", "values", **types),
        node("drop", "LookupTableRemoveV2", "table", "old", "^add", Tin=I64),
        node("set", "AssignVariableOp", "name", "text", "^drop", dtype=STRING),
        node("end", "Assert", "ok", "ok", "^set", T=[np.dtype(bool)]),
        const("keys", [1, 2, 3], I64),
        const("none", -1, I64),
        node("found", "LookupTableFindV2", "table", "keys", "none", **types),
        node("read", "ReadVariableOp", "name", dtype=STRING),
    )
    names = "new:0", "values:0", "old:0", "text:0", "ok:0"
    session.run("end", dict(zip(names, ([1, 2], [0, 20], [9], "a", True), strict=True)))
    with pytest.raises(ab.ExecutionError, match="assertion failed"):
        session.run("end", dict(zip(names, ([2, 3], [5, 6], [1], "b", False), strict=True)))
    found, text = session.run(["found:0", "read:0"])
    assert (found.tolist(), text.item()) == ([0, 20, -1], b"a")


def test_a_fed_string_is_printed(load, capsys):
    session = load(node("x", "Placeholder", dtype=STRING), node("say", "PrintV2", "x"))
    session.run("say", {"x:0": "hello"})
    assert capsys.readouterr().err == "hello\n"


@pytest.mark.parametrize(
    "vast",
    [
        node("y", "ReduceJoin", "many", "axis"),
        node("y", "AsString", "axis", T=I32, width=10**9),
        node("y", "StaticRegexReplace", "x", pattern="", rewrite="long" * 1000),
        node("y", "DecodeCompressed", "packed", compression_type="ZLIB"),
        node("y", "SerializeTensor", "many", T=STRING),
        node("y", "DecodeWav", "sound", desired_samples=10**9),
        node("y", "SetSize", "none", "empty", "vast", T=I32),
    ],
    ids=lambda vast: vast.op,
)
def test_strings_past_the_limit_are_refused(load, monkeypatch, vast):
    monkeypatch.setenv("ANABRANCH_MAX_STRING_BYTES", "1000000")
    session = load(
        node("x", "Placeholder", dtype=STRING),
        const("count", [2000], I32),
        node("many", "Fill", "count", "x", T=STRING),
        const("axis", 0, I32),
        const("packed", zlib.compress(bytes(2 * 10**6)), STRING),
        const("one", [[0.5]]),
        node("sound", "EncodeWav", "one", "count"),
        const("none", np.zeros((0, 2)), np.dtype("int64")),
        const("empty", [], I32),
        const("vast", [10**12, 1], np.dtype("int64")),
        vast,
    )
    with pytest.raises(ab.UnsupportedError, match="ANABRANCH_MAX_STRING_BYTES"):
        session.run("y:0", {"x:0": "x" * 1000})
