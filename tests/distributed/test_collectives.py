from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anabranch as ab
from anabranch import collective
from anabranch.collective import all_gather, all_reduce, broadcast_recv, broadcast_send


def on_each(*workers):
    """A function that runs worker N, given the arguments, on /cpu:N. The last is traced first."""

    def run(*args):
        results = {}
        for number in reversed(range(len(workers))):
            with ab.device(f"/cpu:{number}"):
                results[number] = workers[number](*args)
        return [results[number] for number in range(len(workers))]

    return run


def test_a_process_alone_is_rank_0_of_1():
    assert (collective.rank(), collective.size()) == (0, 1)
    np.testing.assert_array_equal(all_reduce(np.arange(3), 1, 1, 1), [0, 1, 2])


def test_reductions_and_gathers_agree_with_numpy(engine):
    ops = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max, "mean": np.mean}

    def worker(number):
        def run(rows):
            reduced = {op: all_reduce(rows[number], 3, 1, at, op) for at, op in enumerate(ops)}
            return reduced, all_gather(rows[number], 3, 1, 9), all_gather(number, 3, 1, 9)

        return run

    spec = ab.TensorSpec((3, None, 2), ab.float64)
    run = ab.function(on_each(*map(worker, range(3))), input_signature=[spec], engine=engine)
    for length in 1, 0, 3000:
        rows = np.random.default_rng(length).normal(size=(3, length, 2))
        for reduced, gathered, numbers in run(rows):
            for op, oracle in ops.items():
                np.testing.assert_allclose(reduced[op], oracle(rows, axis=0), rtol=1e-12)
            np.testing.assert_array_equal(gathered, rows.reshape(-1, 2))
            np.testing.assert_array_equal(numbers, [0, 1, 2])


def test_devices_take_different_branches_and_meet_in_a_broadcast(engine):
    def worker(number):
        def run(indices):
            c = ab.constant([2])

            def send():
                broadcast_send(3 * c, [1], ab.int64, 2, 1, 1)
                return c

            return ab.switch_case(
                indices[number], [send, lambda: broadcast_recv([1], ab.int64, 2, 1, 1)]
            )

        return run

    run = ab.function(on_each(worker(0), worker(1)), engine=engine)
    np.testing.assert_array_equal(run(np.array([0, 1])), [[2], [6]])
    np.testing.assert_array_equal(run(np.array([1, 0])), [[6], [2]])
    with pytest.raises(ab.ExecutionError, match=r"broadcast_send\(group_key=1.*has 2 senders"):
        run(np.array([0, 0]))
    with pytest.raises(ab.ExecutionError, match=r"broadcast_recv\(group_key=1.*has 0 senders"):
        run(np.array([1, 1]))
    np.testing.assert_array_equal(run(np.array([0, 1])), [[2], [6]])


def test_a_worker_whose_loss_is_constant_still_adds_its_gradient(engine):
    def worker(number):
        def run(w, active):
            gradient = ab.grad(lambda w: ab.cond(active == number, lambda: 3 * w, lambda: 1.0))(w)
            return all_reduce(gradient, 2, 1, 1)

        return run

    run = ab.function(on_each(worker(0), worker(1)), engine=engine)
    np.testing.assert_array_equal(run(5.0, 1), [3.0, 3.0])


def test_separate_loops_stop_together_on_a_shared_residual(engine):
    def worker(rate):
        def run(x):
            steps = 0
            while all_reduce(x, 2, 1, 1, "max") > 1e-3:
                x, steps = x * rate, steps + 1
            return steps

        return run

    run = ab.function(on_each(worker(0.1), worker(0.5)), engine=engine)
    np.testing.assert_array_equal(run(1.0), [10, 10])


def test_using_one_members_result_does_not_hold_up_another(engine):
    @ab.function(engine=engine)
    def run(x):
        for _ in range(ab.constant(50)):
            with ab.device("/cpu:1"):
                first = all_reduce(x, 2, 1, 1, timeout=20)
            half = first / 4
            x = half + all_reduce(x, 2, 1, 1, timeout=20) / 4 + 1
        return x

    assert float(run(1.0)) == 51.0


def test_a_missing_partner_times_out_by_name_and_the_keys_work_afterwards(engine, monkeypatch):
    def worker(number):
        return lambda joins, x: ab.cond(joins[number], lambda: all_reduce(x, 2, 7, 8), lambda: x)

    monkeypatch.setenv("ANABRANCH_COLLECTIVE_TIMEOUT", "0.5")
    run = ab.function(on_each(worker(0), worker(1)), engine=engine)
    message = r"all_reduce\(group_key=7, instance_key=8\) on /cpu:1 timed out after 0.5 s: 1 of"
    with pytest.raises(ab.ExecutionError, match=message):
        run(np.array([False, True]), 100.0)
    np.testing.assert_array_equal(run(np.array([True, True]), 2.0), [4.0, 4.0])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: all_reduce(np.ones((3, 2)), 2, 1, 1), r"float64\[2,3\] and float64\[3,2\]"),
        (lambda: all_reduce(np.ones((2, 3), "i8"), 2, 1, 1), r"float64\[2,3\] and int64\[2,3\]"),
        (lambda: all_reduce(np.ones((2, 3)), 2, 1, 1, "max"), "by max and all_reduce by sum"),
    ],
)
def test_members_that_disagree_fail(other, message, engine):
    run = ab.function(on_each(lambda: all_reduce(np.ones((2, 3)), 2, 1, 1), other), engine=engine)
    with pytest.raises(ab.ExecutionError, match=message):
        run()


def test_python_threads_meet_from_compiled_and_plain_code():
    @ab.function
    def compiled(n):
        return ab.map_fn(lambda x: all_gather(x, 2, 1, 1), ab.arange(n))

    def first():
        with ab.device("/cpu:1"):
            return compiled(3)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(first)
        plain = [all_gather(10 * k, 2, 1, 1) for k in range(3)]
    for found in plain, future.result():
        np.testing.assert_array_equal(found, [[0, 0], [10, 1], [20, 2]])


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="group_size must be from 2"):
        broadcast_send([1.0], [1], ab.float32, 1, 1, 1)
    with pytest.raises(ValueError, match="group_size must be from 2"):
        broadcast_recv([1], ab.float32, 1, 1, 1)
    with pytest.raises(ValueError, match="declared with shape"):
        broadcast_send(np.ones(2), [3], ab.float64, 2, 1, 1)
    with pytest.raises(TypeError, match="declared as int32"):
        broadcast_send(np.ones(2), [2], ab.int32, 2, 1, 1)
    with pytest.raises(ValueError, match="op must be one of"):
        all_reduce(1.0, 2, 1, 1, op="median")
    with pytest.raises(ValueError, match="timeout"):
        all_reduce(1.0, 2, 1, 1, timeout=-1)


def test_a_collective_has_no_derivative():
    with pytest.raises(ab.UnsupportedError, match="Reduce the gradient"):
        ab.grad(lambda x: all_reduce(x, 2, 1, 1))(1.0)
