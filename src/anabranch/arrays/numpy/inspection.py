"""Questions about an array's type and shape, which need none of its elements."""

from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.arguments import many_axes, product
from anabranch.arrays.numpy.common import array, sample
from anabranch.arrays.numpy.table import Implementation, implements
from anabranch.tracing.shapes import SizeLike, sizes
from anabranch.tracing.tensor import Tensor, holds_tensor

implements(np.shape, weak=True)(lambda a: sizes(array(a)))
implements(np.broadcast_shapes, weak=True)(xp.broadcast_shapes)


@implements(np.size, weak=True)
def _size(a: Any, axis: Any = None) -> SizeLike:
    shape = sizes(array(a))
    return product([shape[at] for at in many_axes(axis, len(shape))])


def _stand_in(x: Any) -> Any:
    if isinstance(x, list | tuple) and holds_tensor(x):
        return type(x)(map(_stand_in, x))
    return sample(x) if isinstance(x, Tensor) else x


def _on_samples(fn: Any) -> Implementation:
    def ask(*args: Any, **kwargs: Any) -> Any:
        return fn(*map(_stand_in, args), **{key: _stand_in(x) for key, x in kwargs.items()})

    return ask


_ABOUT_TYPES = (
    "can_cast common_type dtype finfo iinfo iscomplexobj isdtype isrealobj isscalar issubdtype"
    " iterable mintypecode ndim promote_types result_type"
)
for _name in _ABOUT_TYPES.split():
    implements(getattr(np, _name))(_on_samples(getattr(np, _name)))
