"""`vmap`: a `map` whose body reads one row of each mapped argument."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anabranch import arrays
from anabranch.api.function import Function
from anabranch.api.wrapping import compile_like, expect_function, static_names
from anabranch.arrays.control import common_length, flatten_operands, with_sizes_if_empty
from anabranch.capture.calls import TAKE_TRACED_VALUES
from anabranch.capture.elements import assign
from anabranch.capture.forms import call_element
from anabranch.capture.heap import active
from anabranch.capture.objects import lift, lower, rebuilt
from anabranch.capture.values import Array
from anabranch.ir.graph import Node, Value
from anabranch.support import tree
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import context, wrap
from anabranch.tracing.shapes import row
from anabranch.tracing.staging import stage_map
from anabranch.tracing.tensor import Tensor, to_tensor, value_of


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """Runs `f` for each element along an axis of its arguments, and stacks the results.

    Each element takes its own branches and makes its own number of trips. `in_axes` is an axis,
    None for an argument that all elements share, or a structure of these that the positional
    arguments begin with; keyword arguments go along their first axis. `out_axes` places the new
    axis in the results likewise.
    """
    expect_function(f, "vmap")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    _expect_axes(in_axes, "in_axes")
    _expect_axes(out_axes, "out_axes")
    static = static_names(f)

    def batched(*args: Any, **kwargs: Any) -> Any:
        fixed = {name: kwargs.pop(name) for name in static if name in kwargs}
        leaves, structure = tree.flatten(rebuilt((args, kwargs), lambda leaf: leaf))
        axes = _leaf_axes((in_axes, 0), structure, "in_axes", "the arguments")
        sources = {
            at: _move_axis(to_tensor(leaf), axis, 0, "in_axes")
            for at, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
            if axis is not None
        }
        if not sources:
            raise ValueError("vmap needs an argument to go along, but in_axes picks none")

        def element(index: Tensor) -> Any:
            rows = {at: lift(row(source, index)) for at, source in sources.items()}
            given = tree.unflatten(structure, [rows.get(at, x) for at, x in enumerate(leaves)])
            own_args, own_kwargs = rebuilt(given, lambda leaf: leaf, is_ours=True)
            result = active.call(active.trace.outside.held(f), own_args, own_kwargs | fixed)
            written = {
                at: x for at, x in rows.items() if isinstance(x, Array) and x.buffer.written_at
            }
            return lower((result, written))

        count = common_length(list(sources.values()), "the mapped axes")
        results, written = map_elements(count, lambda at: call_element(element, at), out_axes)
        for at, rows in written.items():
            if isinstance(leaves[at], Array):
                assign(leaves[at], _move_axis(rows, 0, axes[at] or 0, "in_axes"))
        return lift(results)

    TAKE_TRACED_VALUES[batched] = None
    return compile_like(batched, (vmap, f, in_axes, out_axes), keeps_keywords=True)


def map_elements(count: Any, element: Callable[[Tensor], Any], out_axes: Any) -> Any:
    """Stages `element(index)`, which gives the result and more to stack, `count` times."""
    structure = tree.LEAF
    axes: list[int | None] = []
    shared: dict[int, Callable[[], Any]] = {}

    def body(index: Tensor, _: list[Any]) -> list[Any]:
        nonlocal structure, axes
        results, structure = flatten_operands(element(index))
        if not all(isinstance(result, Tensor) for result in results):
            raise TypeError("a function under vmap returns a TensorArray; return its stack()")
        axes = _leaf_axes(out_axes, structure.children[0], "out_axes", "the result")
        paths = tree.paths(structure.children[0])
        axes += [0] * (len(results) - len(axes))
        for at, axis in enumerate(axes):
            if axis is None:
                shared[at] = _outside_the_map(results[at], index, paths[at])
        return [result for result, axis in zip(results, axes, strict=True) if axis is not None]

    stacked = iter(with_sizes_if_empty(stage_map(count, [], body)))
    outputs = [
        shared[at]() if axis is None else _move_axis(next(stacked), 0, axis, "out_axes")
        for at, axis in enumerate(axes)
    ]
    return tree.unflatten(structure, outputs)


def _outside_the_map(result: Tensor, index: Tensor, path: str) -> Callable[[], Any]:
    """A way to compute, after the map, a result that does not depend on the element."""
    assert context.scope is not None
    wanted: set[Value] = {value_of(result)}
    nodes: list[Node] = []
    for node in reversed(context.scope.nodes):
        if not wanted.isdisjoint(node.outputs):
            nodes.append(node)
            wanted.update(node.reads())
    if value_of(index) in wanted or any(node.has_effects for node in nodes):
        raise ValueError(f"out_axes is None for the result{path}, which depends on the element")

    def compute() -> Any:
        replay = Replay()
        replay.nodes(nodes[::-1])
        return wrap(replay[value_of(result)])

    return compute


def _move_axis(x: Tensor, source: int, target: int, what: str) -> Tensor:
    for axis in source, target:
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(f"{what} names axis {source or target} of shape {x.shape}")
    return arrays.moveaxis(x, source, target)


def _expect_axes(axes: Any, what: str) -> None:
    for axis in tree.leaves(axes):
        if isinstance(axis, bool) or not hasattr(axis, "__index__"):
            raise TypeError(f"{what} must hold only ints and None, found {axis!r}")


def _leaf_axes(axes: Any, structure: tree.Structure, what: str, whose: str) -> list[int | None]:
    """An axis for each leaf of `structure`. One axis may stand for a whole part of it."""
    numbers, prefix = tree.flatten(axes)
    remaining = iter(numbers)

    def spread(prefix: tree.Structure, part: tree.Structure) -> Sequence[int | None]:
        if prefix == tree.LEAF or prefix == tree.Structure("static", None):
            axis = next(remaining).__index__() if prefix == tree.LEAF else None
            return [axis] * len(tree.paths(part))
        if prefix[:2] != part[:2] or len(prefix.children) != len(part.children):
            shown = str(prefix).replace("tensor", "axis")
            raise ValueError(f"{what} does not fit {whose}: {shown} against {part}")
        pairs = zip(prefix.children, part.children, strict=True)
        return [axis for pair in pairs for axis in spread(*pair)]

    return list(spread(prefix, structure))
