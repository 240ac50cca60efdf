"""Strings made from values that are known only at run time. They can be shown, and not examined."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anabranch.arrays.effects import escape
from anabranch.capture.errors import Refusal, as_python
from anabranch.capture.heap import Store, active
from anabranch.capture.libraries import CONSTANTS
from anabranch.capture.packer import Packer
from anabranch.capture.recipes import Late, Recipe, Run, Use
from anabranch.capture.values import is_symbolic
from anabranch.ir.types import FLOAT64, is_float
from anabranch.tracing.operators import Operators
from anabranch.tracing.tensor import Tensor, is_weak, known_value, to_tensor, value_of

_GIVE_TEXT = {"center", "ljust", "lower", "lstrip", "replace", "rjust", "rstrip", "strip", "upper"}


class _Field(NamedTuple):
    """Native code can format this by itself."""

    tensor: Tensor
    spec: str | None  # None for `str`, which shows fewer digits of a float32 than `format` does


@dataclass(frozen=True)
class _Call:
    recipe: Recipe
    operands: list[Tensor]


class Text(Late):
    def __init__(self, parts: list[str | _Field | _Call]) -> None:
        self.parts = parts
        active.heap.register(Store({}, self))

    def tensors(self) -> list[Tensor]:
        late = [part for part in self.parts if not isinstance(part, str)]
        return [x for p in late for x in (p.operands if isinstance(p, _Call) else [p.tensor])]

    def template(self) -> tuple[str, list[Tensor]] | None:
        """A format string and the tensors for its fields, if it needs no Python."""
        if any(isinstance(part, _Call) for part in self.parts):
            return None
        fields = (_placeholder(p) if isinstance(p, _Field) else escape(str(p)) for p in self.parts)
        return "".join(fields), self.tensors()

    def recipe(self, packer: Packer) -> Recipe:
        places = [packer.output(tensor) for tensor in self.tensors()]

        def render(run: Run) -> str:
            arrays = (np.asarray(run.outputs[at]) for at in places)
            return "".join(_rendered(part, arrays) for part in self.parts)

        return render

    def refuse(self, *others: Any) -> NoReturn:
        raise Refusal(
            "a string made from a run-time value can only be printed, logged, raised or returned.",
            needs=map(value_of, self.tensors()),
        )

    __eq__ = __ne__ = __lt__ = __gt__ = __hash__ = __len__ = __str__ = __format__ = refuse
    __contains__ = __getitem__ = __iter__ = __bool__ = refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(str, name):
            raise AttributeError(name)
        if name not in _GIVE_TEXT:
            self.refuse()
        return functools.partial(formatted, getattr(str, name), self)


def _placeholder(field: _Field) -> str:
    return "{!s}" if field.spec is None else f"{{:{field.spec}}}" if field.spec else "{}"


def _rendered(part: Any, arrays: Any) -> str:
    if isinstance(part, _Field):
        return str(next(arrays)) if part.spec is None else format(next(arrays), part.spec)
    if isinstance(part, _Call):
        return part.recipe(Run([next(arrays) for _ in part.operands]))
    return part


def joined(pieces: Iterable[Any]) -> Any:
    parts: list[Any] = [
        part for piece in pieces for part in (piece.parts if type(piece) is Text else [piece])
    ]
    return Text(parts) if any(isinstance(p, _Field | _Call) for p in parts) else "".join(parts)


def formatted(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`fn(*args, **kwargs)`, for a pure function that gives a string."""
    if all(isinstance(arg, CONSTANTS) for arg in (*args, *kwargs.values())):
        return as_python(fn, *args, **kwargs)
    if fn in (str, format) and not kwargs and (simple := _simply(fn, *args)) is not None:
        return simple
    packer = Packer(Use.SHOWN)
    packed = packer.pack((args, tuple(kwargs.items())))

    def recipe(run: Run) -> Any:
        given, named = packed(run)
        return fn(*given, **dict(named))

    known = [known_value(tensor) for tensor in packer.outputs]
    if all(array is not None for array in known):
        return as_python(recipe, Run(known))
    return Text([_Call(recipe, packer.outputs)])


def _simply(fn: Any, value: Any, spec: Any = "", *others: Any) -> Text | None:
    if others or type(spec) is not str or "{" in spec or "}" in spec:
        return None
    if type(value) is Text and not spec:
        return value
    if not (isinstance(value, Operators) and is_symbolic(value)):
        return None
    tensor = to_tensor(value)
    is_narrow = is_float(tensor.dtype) and tensor.dtype != FLOAT64
    if fn is format and not spec and is_narrow:
        return None
    example = np.zeros((1,) * tensor.ndim, tensor.dtype)
    as_python(format, example.item() if is_weak(tensor) else example, spec)  # fail now, if ever
    return Text([_Field(tensor, None if fn is str and is_narrow else spec)])
