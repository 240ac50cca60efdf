import numpy as np
import pytest

import anabranch as ab


def hard_rows(dtype, rng):
    """Long rows whose keys are all equal, all different, or equal in their leading bits alone."""
    for length in 161, 256, 3000, 70_000:
        noise = np.frombuffer(rng.bytes(length * np.dtype(dtype).itemsize), dtype)
        yield noise
        yield np.full(length, noise[0])
        yield rng.choice(noise[:7], length)
        for clusters, spread in (2, 2**7), (length // 5, 2**7), (3, 2**62):
            bits = noise.view(f"u{noise.itemsize}")
            low = bits & (min(spread, np.iinfo(bits.dtype).max // 2**6 + 1) - 1)
            yield (rng.choice(bits[:clusters], length) ^ low).view(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint64", "int8"])
def test_long_rows_sort_stably(dtype):
    argsort = ab.function(
        lambda x: ab.argsort(x), input_signature=[ab.TensorSpec([2, None], dtype)]
    )
    for row in hard_rows(dtype, np.random.default_rng(0)):
        rows = np.stack([row, row[::-1]])
        np.testing.assert_array_equal(argsort(rows), np.argsort(rows, kind="stable"))
