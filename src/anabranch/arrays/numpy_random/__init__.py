"""NumPy's and Python's own streams of random numbers, drawn where control reaches them.

A generator is known by a handle, its `id`, which is an argument of the program: another generator
needs no other program. Common distributions are NumPy's C functions, called on the generator's
state, or our copies of those that it does not export. The rest are callbacks. Those with a location
and a scale are a formula of a standard draw, which gives them the pathwise derivative.
"""

from typing import Any

import numpy as np

from anabranch.arrays.callbacks import stage_loan
from anabranch.arrays.numpy_random.calls import deferred, loan
from anabranch.arrays.numpy_random.standard_library import standard
from anabranch.arrays.numpy_random.streams import LegacyStream, Stream
from anabranch.primitives.external import GLOBAL_STREAM
from anabranch.tracing.tensor import Tensor

__all__ = [
    "LegacyStream",
    "Stream",
    "default_rng",
    "handle_of",
    "legacy",
    "random_state",
    "standard",
]


def handle_of(generator: Any) -> int:
    """Of a Generator, a RandomState or a `random.Random`. Keep that alive while this is in use."""
    return id(generator)


def default_rng(seed: Any = None) -> Stream:
    """A generator that is made afresh each time control gets here. It needs a trace."""
    if isinstance(seed, Stream):
        return seed
    return Stream(stage_loan(*deferred(np.random.default_rng, seed), "np.random.default_rng"))


def random_state(seed: Any = None) -> LegacyStream:
    """Like `default_rng`, for `np.random.RandomState(seed)`."""
    return LegacyStream(stage_loan(*deferred(np.random.RandomState, seed), "np.random.RandomState"))


def legacy(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`np.random.<name>(...)` if `owner` is None. It may also be a RandomState, or its handle."""
    if isinstance(owner, np.random.RandomState):
        owner = loan(owner, "a RandomState")
    handle: int | Tensor = GLOBAL_STREAM if owner is None else owner
    return getattr(LegacyStream(handle), name)(*args, **kwargs)
