"""What a `for` goes over, as a length and an item for each index, which is what a loop needs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anabranch import arrays
from anabranch.arrays.creation import range_length
from anabranch.arrays.effects import check_as
from anabranch.arrays.variables import Variable
from anabranch.capture.activity import Refusal, is_symbolic
from anabranch.capture.merging import Layout, Mismatch
from anabranch.ir.regions import UNBOUNDED
from anabranch.support import tree
from anabranch.tracing.operators import Operators
from anabranch.tracing.shapes import as_index, row, same_size, sizes
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness


@dataclass
class Items:
    length: Any  # an int, or a symbolic one
    prepare: Callable[[], Callable[[Any], Any]]  # run before the loop; gives the item at an index
    iterate: Callable[[], Iterator[Any]]  # Python's own iterator
    has_tensors: bool = False
    lists: tuple[Any, ...] = ()  # what `prepare` copies, so the loop must not change them

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.length, int):
            raise Refusal(
                "how many items this has is known only at run time, so only a `for` statement can"
                " go over it. Write the comprehension as a loop, or use ab.map_fn or ab.arange."
            )
        return self.iterate()

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))


class Range:
    """A `range` with a symbolic argument."""

    def __init__(self, items: Items) -> None:
        self.items = items

    def _refuse(self, *others: Any, **options: Any) -> Any:
        raise Refusal(
            "how many items this range has is known only at run time, so only a `for` statement"
            " and `len` take it. Write a comprehension as a loop, or use ab.map_fn or ab.arange."
        )

    __iter__ = __reversed__ = __getitem__ = __contains__ = _refuse
    __bool__ = __eq__ = __array__ = _refuse


def _weak(index: Any) -> Tensor:
    return with_weakness(to_tensor(index), True)


def _progression(start: Any, step: Any) -> Callable[[Any], Any]:
    def item_at(index: Any) -> Any:
        offset = index if isinstance(step, int) and step == 1 else index * step
        return offset if isinstance(start, int) and start == 0 else offset + start

    return item_at


def range_(*args: Any) -> Any:
    if any(arg is None for arg in args):
        raise TypeError(
            "range() got None. A size known only at run time is None in x.shape: use len(x) or"
            " ab.shape(x)."
        )
    if not 1 <= len(args) <= 3 or not any(map(is_symbolic, args)):
        return range(*args)
    bounds = [_weak(as_index(arg, "an argument of range")) for arg in args]
    plain = [bound if is_symbolic(bound) else int(bound) for bound in bounds]
    start, stop, step = (0, *plain, 1) if len(plain) == 1 else (*plain, 1)[:3]
    check_as(ValueError, step != 0, "range() arg 3 must not be zero")
    length = _weak(range_length(start, stop, step))
    return Range(Items(length, lambda: _progression(start, step), lambda: iter(()), True))


def stacked(items: Sequence[Any]) -> Callable[[Any], Any] | None:
    """The function that gives an item by a symbolic index, if the items are all alike."""
    if not items:
        return None
    layout = Layout(items[0])
    try:
        rows = [[to_tensor(leaf) for leaf in layout.split(item)] for item in items]
    except (Mismatch, TypeError):
        return None
    tables = []
    for column in zip(*rows, strict=True):
        weak = all(tensor._weak for tensor in column)
        if not weak and len({(tensor.dtype, tensor.shape) for tensor in column}) > 1:
            return None
        known: list[Any] = [tensor._array for tensor in column]
        is_known = all(array is not None for array in known)
        tables.append((to_tensor(np.stack(known)) if is_known else arrays.stack(column), weak))
    return lambda index: layout.build(with_weakness(table[index], weak) for table, weak in tables)


def _prepare_sequence(items: Sequence[Any]) -> Callable[[Any], Any]:
    if any(isinstance(leaf, Variable) for leaf in tree.leaves(items)):
        raise Refusal("the items of this loop hold Variables, which cannot be chosen at run time")
    item_at = stacked(items)
    if item_at is None:
        raise Refusal("the items of this loop differ in structure, dtype or shape")
    return item_at


def items_of(iterable: Any) -> Items | None:
    """None for an iterable that can only be run through in Python."""
    if isinstance(iterable, Items):
        return iterable
    if isinstance(iterable, Range):
        return iterable.items
    if isinstance(iterable, Operators) or (type(iterable) is np.ndarray and iterable.ndim):
        is_tensor = isinstance(iterable, Operators)
        source: Any = to_tensor(iterable) if is_tensor else iterable
        if not source.ndim:
            raise TypeError("a loop cannot go over a scalar. For a count, write range(n).")
        return Items(
            sizes(source)[0] if is_tensor else len(source),
            lambda: partial(row, to_tensor(source)),
            lambda: iter(source),
            is_symbolic(source),
        )
    if type(iterable) is range:
        length = len(iterable[: UNBOUNDED - 1])
        return Items(length, lambda: _progression(iterable.start, iterable.step), iterable.__iter__)
    if type(iterable) in (list, tuple):
        return Items(
            len(iterable),
            partial(_prepare_sequence, iterable),
            iterable.__iter__,
            lists=(iterable,),
        )
    return None


def _count(start: Any = 0, step: Any = 1) -> Any:
    if not all(isinstance(each, int) or is_symbolic(each) for each in (start, step)):
        return itertools.count(start, step)  # sums of floats round differently from products
    item_at = _progression(start, step)
    return Items(UNBOUNDED, lambda: item_at, lambda: map(item_at, itertools.count()))


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if items_of(iterable) is None:
        return enumerate(iterable, start)
    return _zip(_count(start), iterable)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [items for items in map(items_of, iterables) if items]
    if not parts or len(parts) < len(iterables):
        return zip(*iterables, strict=strict)
    length, *others = [part.length for part in parts if part.length is not UNBOUNDED] or [UNBOUNDED]
    for other in others:
        if same_size(length, other):
            continue
        if strict:
            check_as(ValueError, length == other, "the arguments of zip() differ in length")
        if isinstance(length, int) and isinstance(other, int):
            length = min(length, other)
        else:
            length = _weak(arrays.minimum(length, other))

    def prepare() -> Callable[[Any], Any]:
        getters = [part.prepare() for part in parts]
        return lambda index: tuple(item_at(index) for item_at in getters)

    has_tensors = any(part.has_tensors for part in parts)
    lists = tuple(each for part in parts for each in part.lists)
    return Items(length, prepare, lambda: zip(*parts, strict=False), has_tensors, lists)


def _reversed(iterable: Any) -> Any:
    items = items_of(iterable)
    if items is None:
        return reversed(iterable)

    def prepare() -> Callable[[Any], Any]:
        item_at, last = items.prepare(), items.length - 1
        return lambda index: item_at(last - index)

    source = items if isinstance(iterable, Operators) else iterable
    return Items(items.length, prepare, lambda: reversed(source), items.has_tensors, items.lists)


IN_HEADER: dict[Any, Callable[..., Any]] = {
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.count: _count,
}
