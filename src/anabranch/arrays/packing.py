"""Lists as tensors, which is how a TensorArray enters and leaves a compiled function.

Engines take and give only tensors. `pack_lists` puts a container of tensors in each list's place,
and the container turns back into a list when the structure is put together again.
"""

from typing import Any, NamedTuple

from anabranch import arrays as xp
from anabranch.arrays import control
from anabranch.arrays.arguments import flattened
from anabranch.arrays.creation import positions
from anabranch.arrays.slices import slice_axis, write_box
from anabranch.ir.types import INT64, TensorType, forget_sizes
from anabranch.support import tree
from anabranch.tracing.lists import List
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor


class _Layout(NamedTuple):
    """Where each element lies in the joined data. An unwritten one has no elements."""

    written: Tensor
    shapes: Tensor

    def counts(self) -> Tensor:
        return xp.where(self.written, xp.prod(self.shapes, axis=1), 0)

    def starts(self) -> Tensor:
        return xp.cumulative_sum(self.counts()) - self.counts()


class _Packed:
    def __init__(self, items: List) -> None:
        element = items.element_type
        self.element = element and forget_sizes(element)
        self.parts = _pack(items, element) if isinstance(element, TensorType) else [items.length()]


def _pack(items: List, element: TensorType) -> list[Any]:
    def shape_at(index: Tensor) -> Tensor:
        return xp.asarray(list(sizes(items.get(index))), INT64)

    def measure(index: Tensor) -> _Layout:
        written, nothing = items.has(index), xp.zeros(element.rank, INT64)
        return _Layout(written, control.cond(written, lambda: shape_at(index), lambda: nothing))

    layout = control.map_fn(measure, positions(items.length()))
    starts = layout.starts()

    def put(index: Tensor, data: Tensor) -> Tensor:
        def write() -> Tensor:
            return write_box(data, flattened(items.get(index)), [starts[index]])

        return control.cond(layout.written[index], write, lambda: data)

    data = xp.zeros(xp.sum(layout.counts()), element.dtype)
    return [layout, control.fori_loop(0, items.length(), put, data)]


def _unpack(element: TensorType | None, parts: list[Any]) -> List:
    if element is None:
        return List.empty().resize(parts[0])
    layout, data = parts
    length, starts, counts = sizes(layout.written)[0], layout.starts(), layout.counts()

    def put(index: Tensor, items: List) -> List:
        def write() -> List:
            axes = enumerate(element.shape)
            shape = [layout.shapes[index, axis] if size is None else size for axis, size in axes]
            flat = slice_axis(data, 0, starts[index], counts[index])
            return items.set(index, reshape_to(flat, shape))

        return control.cond(layout.written[index], write, lambda: items)

    return control.fori_loop(0, length, put, List.empty(element).resize(length))


tree.register(_Packed, lambda packed: (packed.parts, packed.element), _unpack)


def pack_lists(structure: Any) -> Any:
    """A structure whose leaves are all tensors, and that `tree.unflatten` gives lists back from."""
    leaves, layout = tree.flatten(structure)
    if not any(isinstance(leaf, List) for leaf in leaves):
        return structure
    return tree.unflatten(layout, [_Packed(x) if isinstance(x, List) else x for x in leaves])
