"""Walks a region's nodes, applying each primitive's rule and freeing what has been read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anabranch.analysis.cost import guessed_count
from anabranch.analysis.uses import last_reads
from anabranch.backends.llvm.lower import profiling
from anabranch.backends.llvm.lower.analysis import shared_values
from anabranch.backends.llvm.lower.expressions import (
    Apply,
    Concat,
    Expression,
    Handle,
    cost,
    cuts,
    distinct_cost,
    static_count,
)
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import MATH_COST, Primitive, locate
from anabranch.support.errors import UnsupportedError

Rule = Callable[..., Any]
RULES: dict[Primitive, Rule] = {}

_LARGEST_EXPRESSION = 64
_MOST_CUTS = 6
_CHEAP_TO_REPEAT = 8
_BEYOND_CACHE, _COST_OF_A_MISS = 1 << 20, 28  # bytes, and instructions for a vector from there


def rule(*primitives: Primitive) -> Callable[[Rule], Rule]:
    """Declares `lower(frame, node)`, which gives a handle or None.

    For a primitive with regions or `multiple_results`, it gives a list of handles.
    A rule that touches memory other than through the frame flushes the frame first.
    """

    def declare(lower: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, lower))
        return lower

    return declare


def is_free_to_repeat(expression: Expression) -> bool:
    """A view, or a little arithmetic on indices and scalars."""
    if not isinstance(expression, Apply | Concat):
        return True
    return not expression.arrays() and cost(expression) <= _CHEAP_TO_REPEAT


def lower_nodes(frame: Frame, region: Region) -> list[Handle]:
    """Emits a region whose parameters and captures are bound, and gives its results.

    They are all that is left of its values, so hand them to `deliver` next.
    """
    last, shared = last_reads(region.nodes, region.results), shared_values(region)
    for key in [key for key in frame.handles if isinstance(key, Value) and key not in last]:
        frame.unbind(key)
    frame.sweep()
    for position, node in enumerate(region.nodes):
        frame.dying = {value for value in node.reads() if last[value] == position}
        frame.code.origin, frame.outputs = node.origin, node.outputs
        profiling.before_node(frame.code, region.nodes, position)
        outputs = _apply_rule(frame, node)
        profiling.after_node(frame.code, region.nodes, position, outputs)
        frame.unbind_dying([*node.reads(), *frame.dying])
        for value, handle in zip(node.outputs, outputs, strict=True):
            if isinstance(handle, Expression) and not handle.shape:
                handle = frame.scalar(handle)
            if value in last:
                frame.bind(value, handle)
                if isinstance(handle, Apply | Concat) and _needs_memory(handle, value in shared):
                    frame.bind(value, frame.copy(handle, [value]))
        frame.sweep()
    results = [frame[value] for value in region.results]
    for value in region.results:
        frame.unbind(value)
    return results


def _apply_rule(frame: Frame, node: Node) -> Sequence[Handle]:
    if node.primitive not in RULES:
        message = f"the native engine cannot run {node.primitive.name}"
        raise UnsupportedError(locate(message, node.origin))
    result = RULES[node.primitive](frame, node)
    is_list = node.regions or node.primitive.multiple_results
    return result if is_list else [result] * len(node.outputs)


def is_as_cheap_as_memory(expression: Expression) -> bool:
    """Whether computing it again reads no more than loading it would, in an instruction or two."""
    whole = [a for a in expression.arrays() if all(s.coefficient for s in a.strides)]
    if _is_beyond_cache(expression):
        is_one_array = len({array.storage for array in whole}) <= 1
        calls = any(isinstance(e, Apply) and e.cost >= MATH_COST for e in expression.walk())
        return is_one_array and not calls and distinct_cost(expression) <= _COST_OF_A_MISS
    is_large = guessed_count(expression.shape) > 64
    is_cheap = len(whole) <= 1 and cost(expression) <= (4 if whole else 6)
    return is_large and is_cheap and not cuts(expression)


def _needs_memory(expression: Expression, is_shared: bool) -> bool:
    if is_shared and not (is_free_to_repeat(expression) or is_as_cheap_as_memory(expression)):
        return True
    largest = _LARGEST_EXPRESSION * (4 if _is_beyond_cache(expression) else 1)
    return len(expression.walk()) > largest or len(cuts(expression)) > _MOST_CUTS


def _is_beyond_cache(expression: Expression) -> bool:
    return (static_count(expression.shape) or 0) * expression.dtype.itemsize >= _BEYOND_CACHE
