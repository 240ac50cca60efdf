"""Each program as an exported shared library, against the same program compiled in the process.

Both run on one thread, and take turns. The library is called through ctypes, with room for its
outputs made beforehand, so programs whose results vary in size are passed over.
"""

import ctypes
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import anabranch as ab
from anabranch.support import tree
from harness.adapters import Anabranch
from harness.timing import best_time_within
from harness.workloads import add_selection, catalogue, selected

add_arguments = add_selection


def run(options):
    ratios = []
    for name in selected(options):
        workload = catalogue()[name]
        compiled, inputs = workload.jit(Anabranch()), workload.arguments(1)
        computation = compiled.trace(*inputs)
        if any(result.type.count is None for result in computation._region.results):
            continue
        expected = [np.asarray(result) for result in tree.leaves(compiled(*inputs))]
        outputs = [np.empty_like(result) for result in expected]
        arrays = [np.require(x, requirements="C") for x in tree.leaves(inputs)] + outputs
        with tempfile.TemporaryDirectory() as folder:
            ab.export(computation, path := Path(folder, "program.so"))
            size, library = path.stat().st_size, ctypes.CDLL(str(path))
        exported = partial(library.program, *(ctypes.c_void_p(x.ctypes.data) for x in arrays))
        assert exported() == 0
        for found, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
        calls = exported, partial(compiled, *inputs)
        rounds = [[best_time_within(call, 0.02) for call in calls] for _ in range(3)]
        in_c, in_process = np.min(rounds, axis=0)
        ratios.append(in_c / in_process)
        print(
            f"{name:22}{in_c * 1e3:9.3f} ms  ratio {ratios[-1]:.2f}  {size // 1024:5} KB",
            flush=True,
        )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
