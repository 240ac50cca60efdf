"""`while_loop`, `fori_loop`, `scan` and `map_fn`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from anabranch.arrays.control.arguments import as_predicate, expect_callable, flatten_operands
from anabranch.arrays.control.rows import with_sizes_if_empty
from anabranch.arrays.effects import check_as, require
from anabranch.ir.primitive import RAGGED_STACK, SIZE_MISMATCH
from anabranch.ir.regions import UNBOUNDED
from anabranch.ir.types import TensorType
from anabranch.primitives import elementwise, layout
from anabranch.support import tree
from anabranch.support.deadline import check_deadline
from anabranch.tracing.promotion import adopt, promoted_type
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind, scope_for
from anabranch.tracing.shapes import as_index, as_size, reshape_to, row, same_size, sizes
from anabranch.tracing.staging import (
    Operand,
    changed_type,
    conform,
    kind_of,
    meet,
    stage_loop,
    trace_program,
)
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness


class _Carry:
    """The structure of a loop's variables, which every trip must keep."""

    def __init__(self, initial: Any, name: str) -> None:
        self.name = name
        self.initial, self.structure = flatten_operands(initial)

    def build(self, leaves: Sequence[Operand]) -> Any:
        return tree.unflatten(self.structure, leaves)

    def describe(self, at: int) -> str:
        return self.name + tree.paths(self.structure)[at]

    def flatten(self, result: Any) -> list[Operand]:
        leaves, structure = flatten_operands(result)
        expect_like_entry(structure, self.structure, self.name)
        return leaves

    def advance(self, before: Sequence[Operand], result: Any) -> list[Operand]:
        """The variables after one trip that ran at once, under the rules of a staged loop."""
        check_deadline()
        return self.conformed(before, result)

    def conformed(self, before: Sequence[Operand], result: Any) -> list[Operand]:
        after = self.flatten(result)
        for at, item in enumerate(after):
            kind = meet(kind_of(before[at]), kind_of(item))
            if kind is None:
                raise changed_type(self.describe(at), kind_of(before[at]), item)
            after[at] = conform(item, kind)
        return after


def expect_like_entry(structure: tree.Structure, entry: tree.Structure, name: str) -> None:
    if structure != entry:
        where = tree.difference(entry, structure, name)
        raise TypeError(f"the loop's body changes the structure of its variables{where}")


def carry_and_row(result: Any) -> Sequence[Any]:
    if not isinstance(result, list | tuple) or len(result) != 2:
        raise TypeError(f"f must return (carry, y), found {tree.flatten(result)[1]}")
    return result


def _site(fn: Any) -> Any:
    return getattr(fn, "__code__", None)


def _trip_count(count: Any, what: str) -> Tensor:
    return bind(elementwise.maximum, as_index(count, what), 0)


@recordable
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Repeats `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds.

    A size that the body changes becomes unknown by itself; `shape_invariants` can say so early.
    """
    expect_callable(cond, "cond")
    expect_callable(body, "body")
    parallel_iterations = overlap(parallel_iterations)
    unpacked = isinstance(loop_vars, list | tuple)
    carry = _Carry(loop_vars, "loop_vars")
    count = to_tensor(UNBOUNDED)
    if maximum_iterations is not None:
        count = _trip_count(maximum_iterations, "maximum_iterations")

    def call(fn: Callable[..., Any], leaves: Sequence[Operand]) -> Any:
        variables = carry.build(leaves)
        return fn(*variables) if unpacked else fn(variables)

    def test(leaves: Sequence[Operand]) -> Tensor:
        return as_predicate(call(cond, leaves), "the result of cond")

    def step(leaves: Sequence[Operand]) -> Any:
        return repack(call(body, leaves), loop_vars)

    def staged_step(_: Tensor, carried: list[Operand]) -> list[Operand]:
        # A changed type is reported here, before cond can trip over it.
        after = carry.conformed(carried[1:], step(carried[1:]))
        return [test(after), *after]

    leaves = carry.initial
    with scope_for([count, *leaves]) as scope:
        if scope is None:
            remaining = int(count)
            while test(leaves) and remaining:
                leaves, remaining = carry.advance(leaves, step(leaves)), remaining - 1
            return carry.build(leaves)
        outputs = stage_loop(
            count,
            [test(leaves), *leaves],
            staged_step,
            tested=True,
            parallel_iterations=parallel_iterations,
            describe=lambda at: carry.describe(at - 1),
            widths=[None, *_declared_widths(shape_invariants, carry)],
            site=_site(body),
        )
    return carry.build(outputs[1:])


def overlap(parallel_iterations: Any) -> int:
    if not isinstance(parallel_iterations, Integral) or parallel_iterations < 1:
        raise TypeError(f"parallel_iterations must be a positive int, found {parallel_iterations}")
    return int(parallel_iterations)


def repack(result: Any, loop_vars: Any) -> Any:
    """The body's result in the container of `loop_vars`. A single variable may come bare or not."""
    if not isinstance(loop_vars, list | tuple):
        return result[0] if type(result) in (list, tuple) and len(result) == 1 else result
    is_sequence = isinstance(result, list | tuple)
    if len(loop_vars) == 1 and (
        not is_sequence or tree.flatten(result)[1] == tree.flatten(loop_vars[0])[1]
    ):
        result = [result]
    elif not is_sequence or len(result) != len(loop_vars):
        return result
    return getattr(type(loop_vars), "_make", type(loop_vars))(result)


def _declared_widths(invariants: Any, carry: _Carry) -> list[TensorType | None]:
    if invariants is None:
        return []
    widths: list[TensorType | None] = []
    for at, declared in enumerate(_shapes_at_leaves(carry.structure, invariants)):
        leaf, shape = carry.initial[at], getattr(declared, "shape", declared)
        if shape is None or not isinstance(leaf, Tensor):
            widths.append(None)
            continue
        if len(shape) != leaf.ndim or any(
            None not in (size, actual) and size != actual
            for size, actual in zip(shape, leaf.shape, strict=True)
        ):
            raise ValueError(
                f"{carry.describe(at)} has shape {leaf.shape}, which does not fit its shape"
                f" invariant {tuple(shape)}"
            )
        widths.append(TensorType(leaf.dtype, tuple(shape)))
    return widths


def _shapes_at_leaves(structure: tree.Structure, invariants: Any) -> list[Any]:
    """A shape is a tuple itself, so the invariants are taken apart along the variables."""
    if structure == tree.LEAF:
        return [invariants]
    if isinstance(invariants, dict):
        parts = [invariants.get(key) for key in structure.detail.order]
    elif isinstance(invariants, list | tuple) and len(invariants) == len(structure.children):
        parts = list(invariants)
    elif invariants is None:
        parts = [None] * len(structure.children)
    else:
        raise ValueError(f"shape_invariants must have the structure of loop_vars, {structure}")
    pairs = zip(structure.children, parts, strict=True)
    return [shape for child, part in pairs for shape in _shapes_at_leaves(child, part)]


@recordable
def fori_loop(lower: Any, upper: Any, body: Callable[[Tensor, Any], Any], init: Any) -> Any:
    """Repeats `carry = body(i, carry)` for i from `lower` up to, but without, `upper`."""
    expect_callable(body, "body")
    first, end = as_index(lower, "lower"), as_index(upper, "upper")
    count = bind(elementwise.subtract, bind(elementwise.maximum, end, first), first)
    count = bind(elementwise.select, bind(elementwise.less, count, 0), UNBOUNDED, count)
    if first._array is not None and first._array == 0:
        count = _trip_count(end, "upper")
    carry = _Carry(init, "carry")

    def step(trip: Any, leaves: Sequence[Operand]) -> Any:
        index = with_weakness(bind(elementwise.add, trip, first), True)
        return body(index, carry.build(leaves))

    leaves = carry.initial
    with scope_for([count, *leaves]) as scope:
        if scope is None:
            for trip in range(int(count)):
                leaves = carry.advance(leaves, step(trip, leaves))
            return carry.build(leaves)
        outputs = stage_loop(
            count,
            leaves,
            lambda trip, carried: carry.flatten(step(trip, carried)),
            describe=carry.describe,
            site=_site(body),
        )
    return carry.build(outputs)


def common_length(tensors: Sequence[Tensor], what: str, length: Any = None) -> Any:
    """The size of the tensors' first axes, which must all be equal, and equal to any `length`."""
    if any(tensor.ndim == 0 for tensor in tensors):
        raise ValueError(
            f"{what} must have an axis to go along, found a scalar. A list counts as a structure"
            " of separate tensors: make it one with ab.asarray."
        )
    lengths = [sizes(tensor)[0] for tensor in tensors]
    if length is not None:
        length = as_size(length)
        if isinstance(length, int) and length < 0:
            raise ValueError(f"length cannot be negative, found {length}")
        counts, message = bind(elementwise.less_equal, 0, length), "length {} is negative"
        lengths.append(as_size(require(counts, length, message, length, also=ValueError)))
    if not lengths:
        raise ValueError(f"{what} holds no tensor, so the length is unknown")
    known = sorted({size for size in lengths if isinstance(size, int)})
    if len(known) > 1:
        raise ValueError(f"the lengths of {what} differ: {known}")
    common = known[0] if known else lengths[0]
    for other in lengths:
        if not same_size(common, other):
            equal = bind(elementwise.equal, common, other)
            check_as(ValueError, equal, SIZE_MISMATCH.message, common, other)
    return common


@recordable
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` along the first axis of `xs`; returns `(carry, ys)`."""
    expect_callable(f, "f")
    carry = _Carry(init, "carry")
    inputs, input_structure = flatten_operands(xs)
    count = common_length(inputs, "xs", length)
    row_structure = tree.LEAF

    def step(index: Any, leaves: Sequence[Operand], sources: Sequence[Tensor]) -> tuple[Any, Any]:
        nonlocal row_structure
        x = tree.unflatten(input_structure, [row(source, index) for source in sources])
        result = carry_and_row(f(carry.build(leaves), x))
        rows, row_structure = flatten_operands(result[1])
        return result[0], rows

    def stage(leaves: Sequence[Operand], sources: Sequence[Tensor]) -> list[Operand]:
        def body(index: Tensor, carried: list[Operand]) -> list[Operand]:
            after, rows = step(index, carried, sources)
            return carry.flatten(after) + rows

        outputs = stage_loop(
            count, leaves, body, reverse=bool(reverse), describe=carry.describe, site=_site(f)
        )
        return outputs[: len(leaves)] + with_sizes_if_empty(outputs[len(leaves) :])

    leaves = carry.initial
    with scope_for([count, *leaves, *inputs]) as scope:
        if scope is not None:
            outputs = stage(leaves, inputs)
            leaves, stacked = outputs[: len(leaves)], outputs[len(leaves) :]
        elif count == 0:  # only tracing can tell what the rows would have been
            results = trace_program(lambda _: stage(leaves, inputs), []).region.results
            types = [value.tensor_type for value in results[len(leaves) : len(results)]]
            stacked = [_empty(type_) for type_ in types[: len(tree.paths(row_structure))]]
        else:
            table: list[Any] = [None] * count
            first_structure = None
            for index in reversed(range(count)) if reverse else range(count):
                after, table[index] = step(index, leaves, inputs)
                first_structure = first_structure or row_structure
                if row_structure != first_structure:
                    where = tree.difference(first_structure, row_structure)
                    raise TypeError(f"the results to stack differ in structure{where}")
                leaves = carry.advance(leaves, after)
            stacked = [_stack_rows(column) for column in zip(*table, strict=True)]
    return carry.build(leaves), tree.unflatten(row_structure, stacked)


def _empty(type_: TensorType) -> Tensor:
    zero = adopt(to_tensor(False), type_.dtype)
    return bind(layout.broadcast, zero, *(size or 0 for size in type_.known_shape))


def _stack_rows(rows: Sequence[Tensor]) -> Tensor:
    dtype, _ = promoted_type(*rows)
    for other in rows:
        same = other.shape == rows[0].shape
        check_as(ValueError, same, RAGGED_STACK.message, rows[0].shape, other.shape)
    parts = [reshape_to(adopt(item, dtype), (1, *item.shape)) for item in rows]
    return bind(layout.concat, *parts, axis=0)


@recordable
def map_fn(fn: Callable[[Any], Any], elems: Any) -> Any:
    """Stacks `fn(x)` for each x along the first axis of `elems`, in order."""
    expect_callable(fn, "fn")
    return scan(lambda _, x: (None, fn(x)), None, elems)[1]
