"""`callback`: calling Python from compiled code, with structures of arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.api.computation import TensorSpec
from anabranch.arrays.callbacks import callback_name, stage_callback
from anabranch.ir.primitive import Fault
from anabranch.ir.types import TensorType
from anabranch.support import tree
from anabranch.tracing.operators import Operators
from anabranch.tracing.recording import recordable
from anabranch.tracing.tensor import to_tensor

_WRONG_STRUCTURE = Fault("{} must return {}, but returned {}", TypeError)


@recordable
def callback(fn: Callable[..., Any], *args: Any, result: Any = None) -> Any:
    """Calls `fn(*args)` in Python each time control gets here, in order with other effects.

    The tensors and numbers in `args` arrive as NumPy arrays of its own. `result` is a `TensorSpec`
    or a structure of them, which what `fn` returns must fit. With None, that is ignored.
    """
    if not callable(fn):
        raise TypeError(f"callback needs a function, found {type(fn).__name__}")
    specs, structure = tree.flatten(result)
    if not all(isinstance(spec, TensorSpec) for spec in specs) or _holds_static(structure):
        raise TypeError(f"result must be a TensorSpec or a structure of them, found {result!r}")
    leaves, layout = tree.flatten(args)
    others = {at: leaf for at, leaf in enumerate(leaves) if not _is_numeric(leaf)}
    operands = [to_tensor(leaf) for leaf in leaves if _is_numeric(leaf)]
    types = [TensorType(spec.dtype, spec.shape) for spec in specs]
    flat = _FlatFunction(fn, layout, others, structure)
    return tree.unflatten(structure, stage_callback(flat, operands, types, callback_name(fn)))


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, Operators | np.ndarray | np.generic | int | float | complex)


def _holds_static(structure: tree.Structure) -> bool:
    is_static = structure.kind == "static" and structure.detail is not None
    return is_static or any(map(_holds_static, structure.children))


@dataclass(frozen=True)
class _FlatFunction:
    """`fn` from flat arrays to flat results. `others` are the leaves that are not numbers."""

    fn: Callable[..., Any]
    arguments: tree.Structure
    others: dict[int, Any]
    results: tree.Structure

    def __call__(self, *arrays: Any) -> list[Any]:
        leaves = list(arrays)
        for at, leaf in self.others.items():
            leaves.insert(at, leaf)
        return self._leaves(self.fn(*tree.unflatten(self.arguments, leaves)), self.results)

    def _leaves(self, found: Any, expected: tree.Structure) -> list[Any]:
        """It stops at the expected leaves, since a list may stand for an array."""
        if isinstance(expected.kind, str):
            return [found] if expected.kind == "leaf" else []
        sequences = expected.kind in (list, tuple) and isinstance(found, list | tuple)
        if sequences or type(found) is expected.kind:
            children, detail = tree.split(found)
            if detail == expected.detail and len(children) == len(expected.children):
                pairs = zip(children, expected.children, strict=True)
                return [leaf for pair in pairs for leaf in self._leaves(*pair)]
        raise _WRONG_STRUCTURE(callback_name(self.fn), expected, tree.flatten(found)[1])
