"""Typical values of a program's integers, for choices that affect only speed.

The arithmetic is evaluated on a few samples, in which each loop's index lies well inside its range
and each unknown is some large number. What holds in all of them is likely to hold in most trips.
"""

from collections.abc import Mapping
from contextlib import suppress
from random import Random
from typing import Any

import numpy as np

from anabranch.analysis.loops import is_loop
from anabranch.ir.graph import Region, Value
from anabranch.ir.primitive import Failure
from anabranch.ir.types import INDEX, PREDICATE
from anabranch.primitives import effects, indexing

_SAMPLES, _UNKNOWNS, _DEPTH = 24, (100, 1000, 10_000), 40


class Typical:
    def __init__(self, program: Region, known: Mapping[Value, int] | None = None) -> None:
        loops = filter(is_loop, program.walk())
        self._counts = {loop.regions[0].params[0]: loop.inputs[0] for loop in loops}
        self._samples: dict[Any, Any] = {
            value.size or value: np.full(_SAMPLES, number)
            for value, number in (known or {}).items()
        }
        self._random = Random(0)
        self.indexed = set(self._counts)  # of the values sampled so far, those that need an index

    def __call__(self, value: Value, depth: int = _DEPTH) -> Any:
        """The samples of an int64 or boolean scalar."""
        if value.constant is not None:
            return np.full(_SAMPLES, value.constant)
        key = value.size or value
        if key not in self._samples:
            self._samples[key] = self._sampled(value, depth)
        return self._samples[key]

    def _sampled(self, value: Value, depth: int) -> Any:
        if value in self._counts:
            count = np.minimum(self(self._counts[value], depth), max(_UNKNOWNS))
            return (count * (0.15 + 0.7 * self._fractions())).astype(np.int64)
        node = value.node
        if node and depth and node.inputs and all(map(_is_sampled, node.inputs)):
            if node.primitive in (effects.require, indexing.checked_index):
                return self._noted(value, self(node.inputs[0], depth - 1))
            if node.primitive.elementwise:
                operands = [self(x, depth - 1) for x in node.inputs]
                with suppress(Failure), np.errstate(all="ignore"):
                    return self._noted(value, node.primitive.evaluate(*operands, **node.attrs))
        if value.type == PREDICATE:
            return self._fractions() < 0.5
        return np.take(_UNKNOWNS, (self._fractions() * len(_UNKNOWNS)).astype(np.int64))

    def _noted(self, value: Value, samples: Any) -> Any:
        if value.node and not self.indexed.isdisjoint(value.node.inputs):
            self.indexed.add(value)
        return samples

    def _fractions(self) -> Any:
        return np.array([self._random.random() for _ in range(_SAMPLES)])


def _is_sampled(value: Value) -> bool:
    return value.type in (INDEX, PREDICATE)
