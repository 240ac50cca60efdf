import numpy as np
import pytest

import anabranch as ab


def test_a_check_is_kept_though_nothing_uses_it(jit):
    def guarded(x, careful):
        def check():
            ab.check(ab.isfinite(x), "bad {} at {:.1f} in {}", x, x[0], "the {input}")

        ab.cond(careful, check, lambda: None)
        return x[0]

    compiled, x = jit(guarded), np.array([1, np.nan])
    assert compiled(x, False) == compiled(np.ones(2), True) == 1
    with pytest.raises(ab.ExecutionError) as caught:
        compiled(x, True)
    message, origin = str(caught.value).splitlines()
    assert message == "bad [ 1. nan] at 1.0 in the {input}"
    assert origin.endswith(f"test_effects.py:{guarded.__code__.co_firstlineno + 2}")


def test_a_false_constant_fails_only_where_control_reaches_it(jit):
    loop = jit(lambda n: ab.fori_loop(0, n, lambda i, _: ab.check(False, "trip {}", i), None))
    assert loop(0) is None
    with pytest.raises(ab.ExecutionError, match="trip 0"):
        loop(1)


def test_prints_keep_their_order_up_to_a_failure(jit, capsys):
    def report(xs):
        def line(x):
            ab.print("x {is}", x, {"pair": (x, 1)}, sep="|")
            ab.check(x < 2, "too large")
            ab.print("fine", end=".\n")

        ab.map_fn(line, xs)

    with pytest.raises(ab.ExecutionError, match="too large"):
        jit(report)(np.array([1, 2, 3]))
    lines = ["x {is}|1|{'pair': (1, 1)}", "fine.", "x {is}|2|{'pair': (2, 1)}"]
    assert capsys.readouterr().out.splitlines() == lines


def test_a_check_is_validated():
    with pytest.raises(TypeError, match="needs a bool"):
        ab.check(1, "one")
    with pytest.raises(ValueError, match=r"needs one \{\} for each of 2 values"):
        ab.check(True, "{}", 1, 2)
