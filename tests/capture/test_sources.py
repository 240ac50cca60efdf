"""Capture wherever functions are written, and a clear error where their text is gone."""

import functools
import linecache
import os
import subprocess
import sys
from pathlib import Path

import pytest

import anabranch as ab

ABSOLUTE = "def absolute(x):\n    if x < 0:\n        return -x\n    return x\n"


def test_without_source_the_explicit_forms_work_and_the_error_says_why_if_does_not():
    names = {"ab": ab}
    exec(ABSOLUTE + "explicit = lambda x: ab.cond(x < 0, lambda: -x, lambda: x)", names)
    assert ab.function(names["explicit"], engine="reference")(-2) == 2
    with pytest.raises(TypeError, match=r"source of absolute is not available.*ab\.cond"):
        ab.function(names["absolute"]).trace(-2.0)


def test_a_file_edited_since_it_was_imported_is_not_believed(load_source):
    module = load_source(ABSOLUTE)
    Path(module.__file__).write_text(ABSOLUTE.replace("x < 0", "x > 0"))
    linecache.checkcache()
    with pytest.raises(TypeError, match="file has changed"):
        ab.function(module.absolute).trace(-2.0)


def test_line_ends_and_a_byte_order_mark_make_no_difference(load_source):
    module = load_source("# é\r\n" + ABSOLUTE.replace("\n", "\r\n"), "utf-8-sig")
    assert ab.function(module.absolute, engine="reference")(-2) == 2


def test_lambdas_on_one_line_are_told_apart():
    pair = (lambda x: 1 if x > 0 else 2), (lambda x: 2 if x > 0 else 1)
    assert [int(ab.function(fn, engine="reference")(5)) for fn in pair] == [1, 2]


def test_methods_closures_and_decorators():
    def doubled(fn):
        @functools.wraps(fn)
        def wrapper(*args):
            return 2 * fn(*args)

        return wrapper

    def make(limit):
        class Model:
            __offset = 100

            @ab.function(engine="reference")
            @doubled
            def run(self, x: "undefined" = 0, *, step=1):  # noqa: F821
                __total: int = 0
                while x < limit:
                    x, __total = self.next(x, step), __total + 1
                return __total + self.__offset

            @staticmethod
            def next(x, step):
                return x + step if x > 0 else 1

        return Model()

    assert [int(make(limit).run(-5)) for limit in (3, 6)] == [206, 212]


def test_ipython(tmp_path):
    pytest.importorskip("IPython")
    cells = ["import anabranch as ab", "%time 1\n" + ABSOLUTE, "print(ab.function(absolute)(-7))"]
    script = (
        f"from IPython import InteractiveShell as S\nfor c in {cells!r}: S.instance().run_cell(c)"
    )
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "IPYTHONDIR": str(tmp_path),
    }
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.split()[-1] == b"7"
