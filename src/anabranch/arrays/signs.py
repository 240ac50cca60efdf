"""Which sizes are known not to be negative, so that no check is traced for them."""

import numpy as np

from anabranch.arrays.effects import require
from anabranch.ir.graph import Value
from anabranch.ir.types import is_bool
from anabranch.primitives import effects, elementwise, layout, reductions
from anabranch.tracing.shapes import SizeLike
from anabranch.tracing.tensor import to_tensor, value_of

_KEEPS_SIGN = (
    *(elementwise.add, elementwise.multiply, elementwise.floor_divide, elementwise.minimum),
    *(elementwise.select, elementwise.convert, reductions.reduce),
)


def is_natural(size: SizeLike) -> bool:
    """Whether `size` is known not to be negative."""
    return size >= 0 if isinstance(size, int) else _is_natural(value_of(size), depth=6)


def _is_natural(value: Value, depth: int) -> bool:
    if value.constant is not None:
        return bool(np.all(value.constant >= 0))
    node = value.node
    if is_bool(value.tensor_type.dtype) or (node and node.primitive is layout.size):
        return True
    if node is None or depth == 0:
        return False
    signs = (_is_natural(operand, depth - 1) for operand in node.inputs)
    if node.primitive is effects.require:
        test = node.inputs[1].node
        is_lower_bound = test and test.primitive is elementwise.less_equal
        if test and is_lower_bound and test.inputs[1] is node.inputs[0]:
            return _is_natural(test.inputs[0], depth - 1)
        return next(signs)
    if node.primitive is elementwise.maximum:
        return any(signs)
    return node.primitive in _KEEPS_SIGN and all(signs)


def checked_size(size: SizeLike, name: str) -> SizeLike:
    if is_natural(size):
        return size
    return require(size >= 0, to_tensor(size), f"{name} cannot be negative, found {{}}", size)
