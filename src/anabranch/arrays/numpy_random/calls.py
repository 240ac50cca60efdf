"""Calling a generator's own Python method when the program runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.arrays.callbacks import stage_callback, stage_loan
from anabranch.ir.types import TensorType
from anabranch.primitives.external import GLOBAL_STREAM, object_of
from anabranch.support import tree
from anabranch.tracing.operators import Operators
from anabranch.tracing.promotion import is_weak
from anabranch.tracing.shapes import SizeLike, reshape_to
from anabranch.tracing.tensor import Tensor, known_value, to_tensor


@dataclass(frozen=True)
class Method:
    """Calls a method of the generator whose handle comes first."""

    name: str

    def __call__(self, handle: Any, *args: Any, **kwargs: Any) -> Any:
        owner = np.random if int(handle) == GLOBAL_STREAM else object_of(int(handle))
        return getattr(owner, self.name)(*args, **kwargs)


@dataclass(frozen=True)
class Call:
    """A call whose arguments lack the tensors at `places`, each of which is weak or not."""

    fn: Callable[..., Any]
    leaves: list[Any]
    places: list[tuple[int, bool]]
    structure: tree.Structure | None  # None if the leaves are the arguments, which is quicker

    def __call__(self, *arrays: Any) -> Any:
        leaves = self.leaves.copy()
        for (at, weak), array in zip(self.places, arrays, strict=True):
            leaves[at] = _as_given(array, weak)
        if self.structure is None:
            return self.fn(*leaves)
        args, kwargs = tree.unflatten(self.structure, leaves)
        return self.fn(*args, **kwargs)


def _as_given(array: Any, weak: bool) -> Any:
    return array.item() if weak else array[()]


def deferred(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Call, list[Tensor]]:
    """The function and the operands of a callback that makes this call."""
    leaves, structure = tree.flatten((args, kwargs))
    is_flat = not kwargs and all(not child.children for child in structure.children[0].children)
    leaves, places, operands = list(args) if is_flat else leaves, [], []
    for at, leaf in enumerate(leaves):
        if not isinstance(leaf, Operators | np.ndarray):
            continue
        if (known := known_value(leaf)) is None:
            places.append((at, is_weak(leaf)))
            operands.append(to_tensor(leaf))
        leaves[at] = None if known is None else _as_given(known, is_weak(leaf))
    return Call(fn, leaves, places, None if is_flat else structure), operands


@dataclass(frozen=True)
class _Single:
    call: Call

    def __call__(self, *arrays: Any) -> list[Any]:
        return [self.call(*arrays)]


def staged(
    name: str, later: tuple[Call, list[Tensor]], dtype: Any, shape: Sequence[SizeLike] = ()
) -> Tensor:
    """The result of a deferred call, which has this dtype and this shape."""
    type_ = TensorType(np.dtype(dtype), tuple(n if isinstance(n, int) else None for n in shape))
    return reshape_to(stage_callback(_Single(later[0]), later[1], [type_], name)[0], shape)


def loan(owner: Any, name: str) -> Tensor:
    """The handle of a generator that the program holds."""
    return stage_loan(*deferred(_itself, owner), name)


def _itself(owner: Any) -> Any:
    return owner
