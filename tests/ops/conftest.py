import numpy as np
import pytest

import anabranch as ab


def _any_size(x):
    return ab.TensorSpec((None,) * np.ndim(x), np.asarray(x).dtype)


@pytest.fixture(
    params=["eager", "reference", "reference-unknown-sizes", "native", "native-unknown-sizes"]
)
def run(request):
    """run(fn, *arrays): at once, or compiled for these sizes, or compiled for any sizes."""
    engine, _, unknown = request.param.partition("-")

    def run(fn, *args):
        if engine == "eager":
            return fn(*ab.tree.map(ab.asarray, args))
        signature = ab.tree.map(_any_size, args) if unknown else None
        args = ab.tree.map(np.asarray, args)
        return ab.function(fn, engine=engine, input_signature=signature)(*args)

    return run


@pytest.fixture(params=["eager", "reference", "native"])
def jit(request):
    """ab.function with one of the engines, or nothing at all."""
    if request.param == "eager":
        return lambda fn: lambda *args: fn(*ab.tree.map(_as_argument, args))
    return lambda fn: ab.function(fn, engine=request.param)


def _as_argument(x):
    return ab.asarray(x) if isinstance(x, np.ndarray | np.generic) else x
