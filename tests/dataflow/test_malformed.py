"""Files that must be refused with a message that names the cause, or accepted though awkward."""

import numpy as np
import pytest

import anabranch as ab

INT_MIN = -(2**31)


@pytest.fixture
def run(shared, engine):
    def run(name, feeds=None, fetch="y:0", **options):
        return ab.load(shared / "graphs" / "malformed" / name, engine).run(fetch, feeds, **options)

    return run


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("empty.pb", ["empty.pb", "no nodes"]),
        ("truncated.pb", ["truncated.pb", "byte"]),
        ("truncated_between_nodes.pb", ["'m'", "'next'"]),
        ("truncated.pbtxt", ["truncated.pbtxt", "line"]),
        ("missing_input.pbtxt", ["'y'", "'ghost'"]),
        ("bad_output_index.pbtxt", ["'y'", "'a:3'", "1 output"]),
        ("duplicate_names.pbtxt", ["two nodes called 'a'"]),
        ("type_mismatch.pbtxt", ["'y'", "'b'", "float32", "int32"]),
        ("missing_attribute.pbtxt", ["'e'", "frame_name"]),
        ("cycle.pbtxt", ["'y'", "'z'", "cycle"]),
        ("cycle_through_merge.pbtxt", ["from 'next' to the Merge 'm'", "NextIteration"]),
        ("different_frames.pbtxt", ["'sum'", "'left'", "'right'"]),
        ("missing_enter.pbtxt", ["'add'", "'one'", "'loop'"]),
        ("exit_outside_frame.pbtxt", ["'y'", "no frame"]),
        ("parallel_iterations_zero.pbtxt", ["node '", "parallel_iterations", "0"]),
        ("vector_predicate.pbtxt", ["'y'", "[2]", "scalar"]),
        ("const_huge_shape.pbtxt", ["'a'", "bytes"]),
        ("const_shape_overflow.pbtxt", ["'a'", "shape"]),
        ("const_negative_shape.pbtxt", ["'a'", "-3"]),
        ("const_too_few_bytes.pbtxt", ["'a'", "16", "8"]),
        ("const_too_many_values.pbtxt", ["'a'", "2", "4"]),
        ("missing_function.pbtxt", ["'y'", "'absent'"]),
        ("recursive_endless.pbtxt", ["recursion", "'f' -> 'f'"]),
        ("recursive_factorial.pbtxt", ["'fact' -> 'more' -> 'fact'"]),
        ("branch_types_differ.pbtxt", ["'y'", "'e'", "int32", "float32"]),
    ],
)
def test_refusals(run, name, words):
    with pytest.raises(ab.Error) as caught:
        run(name)
    assert [word for word in words if word not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("crlf.pbtxt", 5),
        ("bom.pbtxt", 5),
        ("unknown_op.pbtxt", 5),
        ("fetch_inside_frame.pbtxt", 10),
        ("const_too_few_values.pbtxt", [1, 2, 2, 2]),
    ],
)
def test_awkward_files_are_accepted(run, name, expected):
    assert run(name).tolist() == expected


def test_errors_that_depend_on_the_run(run):
    with pytest.raises(ab.GraphError, match="'add:0' is inside frame 'loop'"):
        run("fetch_inside_frame.pbtxt", fetch="add:0")
    with pytest.raises(ab.UnsupportedError, match="Frobnicate, in node 'z'"):
        run("unknown_op.pbtxt", fetch="z:0")
    with pytest.raises(ab.ExecutionError, match="timed out"):
        run("endless_loop.pbtxt", timeout=0.05)
    assert run("fed_vector_predicate.pbtxt", {"p:0": True}, "y:1") == 2
    for flags in [True], [True, False]:
        with pytest.raises(ab.ExecutionError, match=rf"(?s)shape \[{len(flags)}\].*'y'"):
            run("fed_vector_predicate.pbtxt", {"p:0": flags}, "y:1")
    assert run("gather_out_of_range.pbtxt", {"i:0": [2]}).tolist() == [30]
    for index in 3, -1:
        with pytest.raises(ab.ExecutionError, match=rf"(?s)index {index} .* size 3.*'y'"):
            run("gather_out_of_range.pbtxt", {"i:0": [index]})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("floordiv", [INT_MIN, -4]),
        ("floormod", [0, 1]),
        ("truncatediv", [INT_MIN, -3]),
        ("truncatemod", [0, -1]),
    ],
)
def test_integer_division(run, name, expected):
    with pytest.raises(ab.ExecutionError, match=r"(?s)division by zero.*'y'"):
        run(f"int_{name}.pbtxt", {"a:0": 7, "b:0": 0})
    found = [run(f"int_{name}.pbtxt", {"a:0": a, "b:0": b}) for a, b in ((INT_MIN, -1), (-7, 2))]
    np.testing.assert_array_equal(found, expected)
