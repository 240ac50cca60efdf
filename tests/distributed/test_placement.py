import _thread
import threading
import time
import warnings

import numpy as np
import pytest

import anabranch as ab
from anabranch.arrays.devices import Device
from anabranch.distributed import placement
from anabranch.distributed.layout import Layout


@pytest.fixture(autouse=True)
def nothing_reported_yet():
    placement._reported.clear()


def devices_of(computation, primitive):
    nodes = computation._region.walk()
    return {str(node.device or Device()) for node in nodes if node.primitive.name == primitive}


@pytest.mark.parametrize(
    "name",
    ["/cpu:1", "cpu:1", "/CPU:1", "/device:CPU:1", "/job:localhost/replica:0/task:0/device:CPU:1"],
)
def test_tensorflows_spellings_name_one_device(name):
    def f(x):
        with ab.device(name, strict=True):
            return ab.sin(x)

    assert devices_of(ab.function(f).trace(1.0), "sin") == {"/cpu:1"}
    assert "/cpu:1" in ab.devices()


def test_an_inner_scope_fills_in_from_the_outer_one():
    def f(x):
        with ab.device("/task:0"), ab.device("/cpu:2"):
            x = ab.sin(x)
            with ab.device(None):
                return ab.cos(x)

    traced = ab.function(f).trace(1.0)
    assert devices_of(traced, "sin") == {"/task:0/cpu:2"}
    assert devices_of(traced, "cos") == {"/cpu:0"}
    assert float(traced(1.0)) == pytest.approx(np.cos(np.sin(1.0)))


@pytest.mark.parametrize("name", ["/cpu:x", "/cpu:-1", "banana", "/cpu:0/cpu:1", "/task:"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(ValueError, match="no device name"):
        ab.device(name)


@pytest.mark.parametrize("name", ["/gpu:99", "/device:TPU:99", "/task:3/cpu:0", "/job:ps"])
def test_a_missing_device_warns_once_or_raises(name, engine):
    def f(x):
        for _ in range(2):
            with ab.device(name):
                x = x * 3
            x = x + 1
        return x

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert float(ab.function(f, engine=engine)(1.0)) == 13.0
    assert [name in str(warning.message) for warning in caught] == [True]
    with pytest.raises(ValueError, match="is missing"):
        ab.device(name, strict=True)


def test_a_function_is_picked_by_device_type(engine):
    def pick(functions):
        run = ab.function(lambda: ab.execute_fn_for_device(functions, lambda: 3), engine=engine)
        return int(run())

    assert pick({"cpu": lambda: 1, "GPU": lambda: 2}) == 1
    assert pick({"GPU": lambda: 2}) == 3
    assert pick({"CPU": lambda: 1, "cpu": lambda: 4}) == 4
    with pytest.raises(ValueError, match="at least one"):
        pick({})


def test_stablehlo_for_no_device_takes_the_default(tmp_path):
    def pick(x):
        return ab.execute_fn_for_device({"CPU": lambda: ab.sin(x)}, lambda: ab.cos(x))

    traced = ab.function(pick).trace(1.0)
    ab.export(traced, tmp_path / "pick.mlir")
    for text in traced.stablehlo(), (tmp_path / "pick.mlir").read_text():
        assert "stablehlo.cosine" in text and "stablehlo.sine" not in text
    assert float(traced(0.0)) == 0.0
    with ab.device("/cpu:0"):
        assert "stablehlo.sine" in ab.function(pick).trace(1.0).stablehlo()


def test_nested_loops_and_branches_span_devices(engine):
    def collatz_lengths(count):
        total, longest = 0, 0
        for start in range(1, count):
            n, steps = start, 0
            while n != 1:
                if n % 2 == 0:
                    with ab.device("/cpu:1"):
                        n = n // 2
                else:
                    with ab.device("/cpu:2"):
                        n = 3 * n + 1
                steps += 1
            total += steps
            with ab.device("/cpu:1"):
                longest = max(longest, steps)
        return total, longest

    compiled = ab.function(collatz_lengths, engine=engine)
    for count in 0, 12, 8:
        assert tuple(map(int, compiled(count))) == collatz_lengths(count)


def test_growing_tensors_arrays_and_variables_cross_devices(engine):
    calls = ab.Variable(0)

    @ab.function(engine=engine)
    def grow(n):
        x, sums = ab.ones(1), ab.TensorArray(ab.float64, dynamic_size=True)
        for i in range(n):
            with ab.device("/cpu:1"):
                x = ab.concat([x, x + 1])
                calls.assign_add(1)
            sums = sums.write(i, ab.sum(x))
        with ab.device("/cpu:2"):
            return x, sums.stack()

    x, sums = grow(12)
    np.testing.assert_array_equal(x, [1 + n.bit_count() for n in range(4096)])
    np.testing.assert_array_equal(sums, [2**k + k * 2 ** (k - 1) for k in range(1, 13)])
    assert int(calls.read_value()) == 12


def test_each_backward_op_is_placed_with_its_forward_op(engine):
    def f(x, n):
        i = 0
        while i < n and x < 100:
            with ab.device("/cpu:1"):
                y = ab.sin(x)
            with ab.device("/cpu:2"):
                x = ab.exp(y) + x
            i += 1
        return x

    gradient = ab.function(ab.grad(f), engine=engine)
    slope = (float(f(0.3 + 1e-6, 4)) - float(f(0.3 - 1e-6, 4))) / 2e-6
    assert float(gradient(0.3, 4)) == pytest.approx(slope, rel=1e-5)
    assert devices_of(gradient.trace(0.3, 4), "cos") == {"/cpu:1"}


def test_a_loop_on_one_device_involves_no_other():
    def f(x):
        with ab.device("/cpu:1"):
            while x < 100:
                x = x * 2
        return x + 1

    layout = Layout(ab.function(f).trace(1.0)._region, lambda d: frozenset([d or Device()]))
    assert [(t.source.number, t.target.number) for t in layout.transfers] == [(1, 0)]


@pytest.mark.parametrize(("parallel", "least", "most"), [(1, 0, 1), (4, 3, 6)])
def test_a_stage_runs_ahead_by_parallel_iterations(parallel, least, most, engine, monkeypatch):
    lines = []

    def slow_print(text, end):
        lines.append(text.split()[0])
        time.sleep(0.02 * (lines[-1] == "second"))

    monkeypatch.setattr("builtins.print", slow_print)

    def body(i, x, total):
        with ab.device("/cpu:1"):
            ab.print("first", i)
            x = x * 1.5
        ab.print("second", x)
        return i + 1, x, total + x

    def run():
        return ab.while_loop(lambda i, *_: i < 14, body, (0, 1.0, 0.0), None, parallel)[2]

    assert float(ab.function(run, engine=engine)()) == sum(1.5**k for k in range(1, 15))
    lead = np.cumsum([1 if line == "first" else -1 for line in lines]).max()
    assert least <= lead <= most


def endless(x):
    while x > 0:
        x = x * 0.5 + 1
    return x


def test_a_failure_stops_the_other_devices_and_the_next_call_is_sound(engine):
    @ab.function(engine=engine)
    def f(x, table, at):
        with ab.device("/cpu:1"):
            y = endless(x)
        with ab.device("/cpu:2"):
            z = table[at]
        return y + z

    threads = threading.active_count()
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        f(1.0, np.arange(3.0), 5)
    assert threading.active_count() == threads
    assert float(f(-1.0, np.arange(3.0), 2)) == 1.0


def test_devices_without_room_for_their_threads_raise(engine):
    @ab.function(engine=engine)
    def f(x):
        with ab.device("/cpu:1"):
            y = x * 2
        return y + 1

    usual = threading.stack_size(2**60)
    try:
        with pytest.raises(MemoryError, match="each of 2 devices"):
            f(1.0)
    finally:
        threading.stack_size(usual)
    assert float(f(1.0)) == 3


def test_ctrl_c_stops_every_device(engine):
    @ab.function(engine=engine)
    def f(x):
        with ab.device("/cpu:1"):
            y = endless(x)
        return y + 1

    assert float(f(-3.0)) == -2.0
    threads, timer = threading.active_count(), threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        f(1.0)
    timer.join()
    assert threading.active_count() == threads


def test_each_part_has_its_own_listing():
    def f(x):
        with ab.device("/cpu:1"):
            x = x * 2
        return x + 1

    assert ab.function(f).trace(1.0).llvm_ir().count("@anabranch_main(") == 2
