"""The storage of the prelude's containers: one of the IR's lists for each number in an item.

An array or an object is stored as a copy. That means the same as long as neither the original nor
what is fetched is changed, which the trace checks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.control import fori_loop
from anabranch.arrays.gathering import position
from anabranch.arrays.host import as_host_tensor
from anabranch.arrays.numpy import common
from anabranch.arrays.tensor_array import TensorArray
from anabranch.capture import aliasing
from anabranch.capture.branches import RETURNED
from anabranch.capture.errors import Refusal, Retrace, genuine
from anabranch.capture.growth import ItemType, Unfit
from anabranch.capture.heap import active, usable
from anabranch.capture.iterables import Items, items_of, known_count
from anabranch.capture.layout import Layout
from anabranch.capture.objects import inside, lower, lower_data, store_of
from anabranch.capture.packer import Packer
from anabranch.capture.parts import WHOLE, Mismatch, Path
from anabranch.capture.recipes import Late, Number, Recipe, Run, Use
from anabranch.capture.templates import widened
from anabranch.capture.unions import is_tag_worthy
from anabranch.capture.values import Scalar, as_python_number
from anabranch.ir.types import INT64, forget_sizes, is_exact
from anabranch.tracing.lists import List
from anabranch.tracing.scopes import UNSET, context
from anabranch.tracing.shapes import as_index
from anabranch.tracing.staging import kind_of, stage_map, to_operand
from anabranch.tracing.tensor import Tensor, to_tensor, with_weakness

_ONE_BY_ONE = "take apart a container of this size, as indexing or np.array could"
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # of 2**64, for Fibonacci hashing


class _Copying(Path):
    """Nothing of one trace may stay in a template, since the next one uses it too."""

    copies = True

    def is_outside(self, value: Any) -> bool:
        is_made = id(value) in active.heap.stores and not hasattr(value, "__code__")
        return isinstance(value, bool) or (is_tag_worthy(value) and not is_made)


class Growing(Late):
    """The base of the prelude's containers. `kind` is the class that one stands for."""

    kind: Any

    def _get(self, name: str) -> Any:
        return usable(store_of(self).get(name))

    def _call(self, name: str, *args: Any) -> Any:
        return active.call(getattr(type(self), name), (self, *args), {})

    def as_items(self) -> Items:
        """The loop goes over a copy, so it must not change the original."""
        items: Any = items_of(self._call("snapshot"))
        return replace(items, lists=(*items.lists, *self._call("watched")))

    def __iter__(self) -> Iterator[Any]:
        return self.as_items().iterate()

    def as_array(self) -> Tensor:
        raise Refusal(f"a {self.kind.__name__} is no array. Make a list of it first.")

    def recipe(self, packer: Packer) -> Recipe:
        parts = packer.pack(self._call("parts"))
        make, key = type(self).rebuilt, id(self)  # type: ignore[attr-defined]
        return lambda run: run.made.setdefault(key, make(*parts(run)))


class Rows(Growing):
    """Has the attributes `item_type`, `columns` and `length`."""

    def no_columns(self) -> tuple[List, ...]:
        return tuple(List.empty(kind.type) for kind in self._get("item_type").columns)

    def _layout(self, template: Any) -> Layout:
        layout = Layout()
        layout.templates[RETURNED] = template
        return layout

    def checked(self, index: Any) -> Any:
        """The place that an index means."""
        if not isinstance(index, int | np.integer | Scalar) or not is_exact(to_tensor(index).dtype):
            raise genuine(TypeError("the index of a list must be an integer or a slice"))
        place = position(xp.astype(to_tensor(index), INT64), self._get("length"))
        return as_python_number(place if isinstance(place, int) else with_weakness(place, True))

    def store(self, index: Any, item: Any) -> None:
        item_type: ItemType = self._get("item_type")
        assert context.scope is not None
        path = _Copying(0, context.scope)
        template = before = item_type.template
        try:
            while (template := widened(template, item, path)) is not before:
                before = template
        except Mismatch as mismatch:
            message = (
                f"the items of this container differ{mismatch}. Keep one container for each kind."
            )
            raise Unfit(message, item_type) from None
        operands, sources = self._layout(template).split({RETURNED: item}, path)
        is_nested = any(isinstance(store.subject, Growing) for store, _ in sources.values())
        if is_nested or any(each is UNSET or isinstance(each, List) for each in operands):
            raise Unfit(
                "a container whose size is known only at run time cannot hold None, or another"
                " such container. Store a number in its place.",
                item_type,
            )
        operands = list(map(to_operand, operands))
        if template is not item_type.template:
            item_type.template = template
            item_type.columns = [_without_sizes(each) for each in operands]
            active.trace.outdated.add(item_type)
        if item_type in active.trace.outdated:  # the trace goes on, to learn of other containers
            return
        for store, _ in sources.values():
            aliasing.expect_no_write(store, active.trace.witness_for(item_type))
        pairs = zip(self._get("columns"), operands, strict=True)
        columns = tuple(column.set(index, with_weakness(x, False)) for column, x in pairs)
        aliasing.write(store_of(self), "columns", columns)

    def fetch(self, index: Any) -> Any:
        item_type: ItemType = self._get("item_type")
        if item_type in active.trace.outdated:
            raise Retrace(active.trace.outside)
        if item_type.template is None:  # once something is stored, the call is traced again
            raise genuine(IndexError("this container is empty"), is_stated=True)
        pairs = zip(self._get("columns"), item_type.columns, strict=True)
        layout = self._layout(item_type.template)
        item = layout.build(with_weakness(x.get(index), kind.weak) for x, kind in pairs)[RETURNED]
        for store in layout.made.values():
            aliasing.expect_no_write(store, active.trace.witness_for(item_type))
        return usable(item)

    def _is_empty(self) -> bool:
        if self._get("item_type") in active.trace.outdated:
            raise Retrace(active.trace.outside)
        return self._get("item_type").template is None

    def as_items(self) -> Items:
        if self._is_empty():
            return Items(0, lambda: self.fetch, lambda: iter(()))
        length = self._get("length")
        length = length.tensor if isinstance(length, Scalar) else length

        def item_at(index: Any) -> Any:
            return self._call("at", as_python_number(index))

        def iterate() -> Iterator[Any]:
            index = 0
            while index < known_count(self._get("length"), _ONE_BY_ONE):  # the loop may append
                yield item_at(index)
                index += 1

        return Items(length, lambda: item_at, iterate, (self,))

    def _stacked(self, tensors_of: Callable[[Any], list[Any]]) -> list[Any]:
        def row(index: Tensor, _: Any) -> list[Any]:
            return tensors_of(self._call("at", Scalar(index)))

        return stage_map(as_index(self._get("length")), [], row)

    def as_array(self) -> Tensor:
        if self._is_empty():
            return xp.zeros(0)
        return self._stacked(lambda item: [with_weakness(common.array(lower_data(item)), False)])[0]

    def concatenated(self, dtype: Any, tensor_of: Callable[[Any], Any]) -> Tensor:
        """Joins, along their first axis, tensors that may differ in its size."""

        def add(index: Tensor, parts: TensorArray) -> TensorArray:
            return parts.write(index, tensor_of(self._call("at", Scalar(index))))

        count = as_index(self._get("length"))
        return fori_loop(0, count, add, TensorArray(dtype, count, infer_shape=False)).concat()

    def ragged_type(self) -> Any:
        """That of the items, if they are arrays whose first size is not known."""
        is_array = (
            not self._is_empty() and getattr(self._get("item_type").template, "form", 0) == WHOLE
        )
        found = self._get("columns")[0].element_type if is_array else None
        return found if found is not None and found.shape[0] is None else None

    def listed(self) -> Late:
        return _Listed(self)


class _Listed(Late):
    """The items, as a new list of Python's."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def recipe(self, packer: Packer) -> Recipe:
        if self.rows._is_empty():
            return lambda run: []
        if ragged := self.rows.ragged_type():
            return self._of_arrays(packer, ragged.dtype)
        found: list[Recipe] = []

        def tensors_of(item: Any) -> list[Any]:
            inner = Packer(Use.STORED)
            found[:] = [inner.pack(item)]
            return [with_weakness(each, False) for each in inner.outputs]

        places = list(map(packer.output, self.rows._stacked(tensors_of)))
        count, (item,) = packer.output(self.rows._get("length")), found

        def build(run: Run) -> list[Any]:
            columns = [np.asarray(run.outputs[at]) for at in places]
            if isinstance(item, Number):
                return columns[0].tolist() if item.is_weak else list(columns[0])
            rows = range(int(run.outputs[count]))
            return [item(Run([column[at, ...] for column in columns])) for at in rows]

        return build

    def _of_arrays(self, packer: Packer, dtype: Any) -> Recipe:
        (shapes,) = self.rows._stacked(lambda item: [xp.stack(list(map(as_index, item.sizes)))])
        flat = self.rows.concatenated(dtype, lambda item: xp.reshape(lower(item), -1))
        places = packer.output(shapes), packer.output(flat)

        def build(run: Run) -> list[Any]:
            shapes, flat = (np.asarray(run.outputs[at]) for at in places)
            parts = np.split(flat, shapes.prod(axis=1).cumsum())
            return [as_host_tensor(x.reshape(n)) for x, n in zip(parts, shapes, strict=False)]

        return build


def _without_sizes(operand: Any) -> Any:
    kind = kind_of(operand)
    return kind._replace(type=forget_sizes(kind.type))


def hash_of(key: Any) -> Any:
    """Of an integer or a tuple of them. It is not negative."""
    total = to_tensor(np.uint64(0))
    for part in inside(key):
        if not isinstance(part, tuple):
            if not isinstance(part, int | np.generic | Scalar) or not is_exact(
                to_tensor(part).dtype
            ):
                raise Refusal(
                    "a dict or a set that grows takes integers and tuples of them as keys."
                )
            total = (total + xp.astype(to_tensor(part), np.uint64)) * _GOLDEN_RATIO
            total ^= total >> 32
    return as_python_number(with_weakness(xp.astype(total >> 1, INT64), True))
