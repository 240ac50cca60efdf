"""Cuts the loops of a checkpointed function into segments, each a checkpoint of its own.

The backward sweep then keeps the carried values at the start of each segment, and what the trips
of one segment save. Each segment is a trip longer than the one before, so that n trips make about
sqrt(2 n) segments of at most that length, although n is not known until the loop ends.
"""

from collections.abc import Sequence
from typing import Any

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.passes.autodiff.activity import Activity
from anabranch.passes.rewriting import trace_aside
from anabranch.primitives import elementwise, indexing
from anabranch.primitives.derivatives import Operand, choose
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import UNSET, bind, wrap
from anabranch.tracing.shapes import filled, size_value, sizes
from anabranch.tracing.staging import stage_call, stage_loop

_FIRST_SEGMENT = 8


def in_segments(
    region: Region, bindings: dict[Value, Value], inputs: Sequence[Value]
) -> tuple[Region, dict[Value, Value], list[Value]]:
    """The same three, for a region whose active loops are cut."""
    replay = _Segments(Activity(region, inputs, region.results))

    def body(params: list[Value]) -> list[Value]:
        replay.values.update(bindings | dict(zip(inputs, params, strict=True)))
        return replay.region(region, [replay[param] for param in region.params])

    values = [bindings[value] for value in inputs]
    cut = trace_aside(body, [value.type for value in values])
    return cut, dict(zip(cut.params, values, strict=True)), list(cut.params)


class _Segments(Replay):
    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self.activity = activity

    def call(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        if not node.attrs:
            return super().call(node, inputs)
        plain = Replay()  # an inner checkpoint cuts its own loops
        plain.values = self.values
        return plain.call(node, inputs)

    def loop(self, node: Node, count: Value, initial: list[Value]) -> Sequence[Any]:
        is_short = count.constant is not None and count.constant <= 2 * _FIRST_SEGMENT
        if is_short or node.primitive is regions.map_ or not self.activity.reaches(node):
            return super().loop(node, count, initial)
        own, total = len(initial), wrap(count)

        def goes_on(done: Any, carried: Sequence[Operand]) -> Any:
            return (done < total) & carried[0] if node.attrs["tested"] else done < total

        def segment(number: Any, state: list[Operand]) -> list[Operand]:
            _, done, *carried = state
            length = bind(elementwise.minimum, number + _FIRST_SEGMENT, total - done)
            first = total - done - length if node.attrs["reverse"] else done

            def trip(index: Any, carried: list[Operand]) -> list[Value]:
                return self.region(node.regions[0], [first + index, *carried])

            outputs = stage_call(
                carried[:own],
                lambda params: stage_loop(length, params, trip, **node.attrs),
                checkpoint="segment",
            )
            pairs = zip(carried[own:], outputs[own:], strict=True)
            stacks = [_write_rows(stack, rows, first, total, number == 0) for stack, rows in pairs]
            return [goes_on(done + length, outputs), done + length, *outputs[:own], *stacks]

        done, starts = wrap(size_value(0)), [wrap(value) for value in initial]
        state = [goes_on(done, starts), done, *starts, *[UNSET] * (len(node.outputs) - own)]
        return stage_loop(regions.UNBOUNDED, state, segment, tested=True)[2:]


def _write_rows(stack: Operand, rows: Operand, first: Any, count: Any, is_new: Any) -> Operand:
    """The first segment makes the stack, as only then are the sizes of a row known."""
    stack = choose(is_new, lambda: filled([count, *sizes(rows)[1:]], 0, rows.dtype), lambda: stack)
    starts = [first, *[0] * (rows.ndim - 1)]
    return bind(indexing.update_slice, stack, rows, *starts, steps=(1,) * rows.ndim, mode="set")
