"""Random numbers that are a pure function of a key, with the same bits in every engine."""

from anabranch.arrays.host import expose_functions as _expose
from anabranch.arrays.random import categorical, fold_in, key, normal, randint, split, uniform
from anabranch.arrays.sampling import (
    bernoulli,
    beta,
    choice,
    exponential,
    gamma,
    multivariate_normal,
    permutation,
    poisson,
)

__all__ = [
    "bernoulli", "beta", "categorical", "choice", "exponential", "fold_in", "gamma", "key",
    "multivariate_normal", "normal", "permutation", "poisson", "randint", "split", "uniform",
]  # fmt: skip
_expose(globals(), __all__)
