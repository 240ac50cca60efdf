"""Counting values into bins."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import demand, most, product, with_sizes
from anabranch.arrays.numpy.common import (
    array,
    at_least,
    cast,
    flat,
    indices_of,
    length,
    operand,
    refusal,
    static_length,
    unless_empty,
    vector,
)
from anabranch.arrays.numpy.creation import linspace
from anabranch.arrays.numpy.quantiles import percentile
from anabranch.arrays.numpy.sorting import searchsorted
from anabranch.arrays.numpy.table import implements
from anabranch.ir.types import BOOL, FLOAT64, INT64, is_float
from anabranch.tracing.shapes import SizeLike, as_size, reshape_to, same_size, sizes
from anabranch.tracing.tensor import Tensor

EdgeAt = Callable[[Tensor], Tensor]
_MISFIT = "the weights have size {} where the values have size {}"


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tensor:
    x, minlength = vector(indices_of(x), "the array to count"), as_size(minlength)
    x = demand(x >= 0, x, "bincount cannot count negative numbers")
    x = demand(minlength >= 0, x, "minlength cannot be negative")
    size = most(as_size(xp.reduce(x, "max") + 1), most(minlength, 0))
    if weights is not None:
        weights = with_sizes(cast(vector(weights, "weights"), FLOAT64, "safe"), sizes(x), _MISFIT)
        is_empty = same_size(length(x), 0)  # NumPy then gives integers
        weights = None if is_empty else unless_empty(length(x), weights, "a weighted np.bincount")
    return _totals(x, size, weights)


def _totals(index: Tensor, size: SizeLike, weights: Tensor | None) -> Tensor:
    zeros = xp.zeros([size], INT64 if weights is None else weights.dtype)
    return xp.scatter(zeros, [index], 1 if weights is None else weights, "add")


def _limits(x: Tensor, limits: Any) -> tuple[Tensor, Tensor]:
    if limits is None:
        is_empty = length(x) == 0
        low = xp.where(is_empty, 0, xp.reduce(x, "min"))
        high = xp.where(is_empty, 1, xp.reduce(x, "max"))
    else:
        low, high = map(operand, limits)
        low = demand(xp.logical_not(low > high), low, "the range's max must be larger than its min")
    low = demand(
        xp.isfinite(low) & xp.isfinite(high), low, "the range [{}, {}] is not finite", low, high
    )
    return xp.where(low == high, low - 0.5, low), xp.where(low == high, high + 0.5, high)


def _width(x: Tensor, rule: str) -> Tensor:
    n, span = array(length(x), FLOAT64), cast(xp.reduce(x, "max") - xp.reduce(x, "min"), FLOAT64)
    if rule == "auto":
        width, sturges = _width(x, "fd"), _width(x, "sturges")
        if np.lib.NumpyVersion(np.__version__) < "2.3.0":
            return xp.where(width == 0, sturges, xp.minimum(width, sturges))
        return xp.minimum(xp.maximum(width, _width(x, "sqrt") / 2), sturges)
    if rule == "fd":
        quartiles = percentile(xp.pad(x, [(0, most(1 - length(x), 0))]), [75, 25])
        return 2.0 * (quartiles[0] - quartiles[1]) * n ** (-1.0 / 3.0)
    if rule == "scott":
        return (24.0 * math.pi**0.5 / n) ** (1.0 / 3.0) * xp.std(cast(x, FLOAT64))
    if rule in ("doane", "stone"):
        raise refusal(f"bins={rule!r}", "Give the number of bins, or their edges.")
    counts = {"sqrt": xp.sqrt(n), "sturges": xp.log2(n) + 1.0, "rice": 2.0 * n ** (1.0 / 3)}
    if rule not in counts:
        raise ValueError(f"{rule!r} is not a valid estimator for `bins`")
    return span / counts[rule]


def _bins_by_rule(x: Tensor, rule: str, limits: Any) -> Tensor:
    x = xp.stop_gradient(x if is_float(x.dtype) else cast(x, INT64))
    low, high = _limits(x, limits)
    x = x if limits is None else x[(x >= low) & (x <= high)]
    width = _width(x, rule)
    is_single = (length(x) == 0) | (width == 0)
    width = width if is_float(x.dtype) else xp.maximum(width, 1)
    return xp.astype(xp.where(is_single, 1, xp.ceil((high - low) / width)), INT64)


def _edges(x: Tensor, bins: Any, limits: Any, in_dtype_of_data: bool = True) -> Tensor:
    if isinstance(bins, str):
        bins = _bins_by_rule(x, bins, limits)
    if array(bins).ndim:
        edges = vector(bins, "bins")
        return demand(~(edges[:-1] > edges[1:]), edges, "bins must increase monotonically")
    return _even_edges(x, bins, limits, in_dtype_of_data)[0]


def _even_edges(
    x: Tensor, bins: Any, limits: Any, in_dtype_of_data: bool = True
) -> tuple[Tensor, EdgeAt]:
    """The edges, and a formula for any but the last, which is quicker than looking it up."""
    number = as_size(bins)
    number = demand(number > 0, number, "the number of bins must be positive")
    low, high = _limits(x, limits)
    edges, step = linspace(low, high, number + 1, retstep=True)
    if in_dtype_of_data:
        dtype = xp.result_type(x, *([] if limits is None else map(operand, limits)))
        edges = cast(edges, dtype if is_float(dtype) else FLOAT64)
        edges = demand(edges[:-1] < edges[1:], edges, "too many bins for the range of the data")

    def edge_at(index: Tensor) -> Tensor:
        return cast(xp.astype(index, step.dtype) * step + cast(low, step.dtype), edges.dtype)

    return edges, edge_at


def _bin_of(x: Tensor, edges: Tensor, edge_at: EdgeAt | None = None) -> tuple[Tensor, Tensor]:
    """The bin of each value, and whether it is in any. The last bin holds its right edge."""
    last = length(edges) - 2
    x, edges = xp.stop_gradient(x), xp.stop_gradient(edges)
    if edge_at:  # a guess, which rounding may put one bin off
        x = cast(x, edges.dtype)
        guess = (x - edges[0]) / (edges[-1] - edges[0]) * (last + 1)
        index = xp.clip(xp.astype(guess, INT64), 0, last)
        index = index - (x < edge_at(index)) + (x >= edge_at(index + 1))
    else:
        index = searchsorted(edges, x, "right") - 1
    return xp.clip(index, 0, last), (x >= edges[0]) & (x <= edges[-1])


def _values(a: Any) -> Tensor:
    a = array(a)
    return cast(a, np.uint8) if a.dtype == BOOL else a


@implements(np.histogram_bin_edges)
def _histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    if isinstance(bins, str) and weights is not None:
        raise TypeError("the number of bins cannot be estimated for weighted data")
    return _edges(flat(_values(a)), bins, range)


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    a = _values(a)
    if isinstance(bins, str) or array(bins).ndim:
        edges, edge_at = _histogram_bin_edges(a, bins, range, weights), None
    else:
        edges, edge_at = _even_edges(flat(a), bins, range)
    index, inside = _bin_of(flat(a), edges, edge_at)
    number = length(edges) - 1
    number = demand(number < 2**31, number, "a histogram cannot have as many as {} bins", number)
    # What is outside goes to a spare bin, so that the pass that counts reads only 32 bits a value.
    index = xp.astype(xp.where(inside, index, number), np.int32)
    if weights is None:
        counts = _totals(index, number + 1, None)[:-1]
    else:
        weights = array(weights)
        if weights.ndim != a.ndim:
            raise ValueError("the weights must have the shape of the values")
        shares = flat(with_sizes(weights, sizes(a), _MISFIT))
        shares = cast(shares, FLOAT64) if is_float(shares.dtype) else shares
        counts = cast(_totals(index, number + 1, shares)[:-1], weights.dtype)
    if density:
        counts = counts / cast(xp.diff(edges), FLOAT64) / xp.sum(counts)
    return counts, edges


@implements(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, list[Tensor]]:
    points = array(sample)
    if isinstance(sample, list | tuple) or points.ndim != 2:
        points = xp.transpose(at_least(points, 2))
    rank = static_length(points, 1)
    is_one = not isinstance(bins, list | tuple) and array(bins).ndim == 0
    bins, limits = (
        [bins] * rank if is_one else list(bins),
        [None] * rank if range is None else range,
    )
    if len(bins) != rank or len(limits) != rank:
        raise ValueError(f"bins and range need an entry for each of {rank} dimensions")
    index, inside, all_edges = array(0), array(True), []
    for x, number, pair in zip(xp.unstack(points, 1), bins, limits, strict=True):
        all_edges.append(_edges(x, number, pair, in_dtype_of_data=False))
        place, is_in = _bin_of(x, all_edges[-1])
        index, inside = index * (length(all_edges[-1]) - 1) + place, inside & is_in
    shape = [length(edges) - 1 for edges in all_edges]
    shares = (
        1.0
        if weights is None
        else with_sizes(vector(weights, "weights", FLOAT64), sizes(index), _MISFIT)
    )
    counts = reshape_to(_totals(index, product(shape), xp.where(inside, shares, 0.0)), shape)
    if density:
        whole = xp.sum(counts)
        for widths in xp.meshgrid(*map(xp.diff, all_edges), indexing="ij"):
            counts = counts / widths
        counts = counts / whole
    return counts, all_edges


@implements(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Tensor, ...]:
    if isinstance(bins, list | tuple):
        is_shared = len(bins) > 2
    else:
        is_shared = array(bins).ndim > 0 and static_length(array(bins)) > 2
    counts, edges = _histogramdd(
        [x, y], [bins, bins] if is_shared else bins, range, density, weights
    )
    return counts, *edges
