"""Random numbers that are a pure function of a key, with the same bits in every engine."""

from anabranch.arrays.random import categorical, fold_in, key, normal, randint, split, uniform

__all__ = ["categorical", "fold_in", "key", "normal", "randint", "split", "uniform"]
