"""Symbolic tensors in strings, and `print`.

Formatting a symbolic tensor leaves a numbered marker in an ordinary string. Markers survive
joining and concatenation, and `print` and `raise` turn them into fields filled at run time.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from anabranch.arrays import effects
from anabranch.capture.activity import Refusal, activity, is_symbolic
from anabranch.support import tree
from anabranch.tracing.operators import Operators
from anabranch.tracing.scopes import context
from anabranch.tracing.tensor import Tensor, to_tensor

_MARKER = re.compile(r"<symbolic tensor #(\d+)>")


class _Field:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __format__(self, spec: str) -> str:
        activity.fields.append((self.tensor, spec))
        return f"<symbolic tensor #{len(activity.fields) - 1}>"

    def __repr__(self) -> str:
        return _Unfinished(format(self))

    def __index__(self) -> int:
        raise Refusal("% cannot format a symbolic tensor as a number. Use an f-string.")


class _Unfinished(str):
    """A string with markers. Its true text is unknown, so it cannot be compared or looked up."""

    def _refuse(self, *others: Any, **options: Any) -> Any:
        raise Refusal("a string made from a tensor can only be printed or raised.")

    __eq__ = __ne__ = __hash__ = __len__ = __contains__ = __getitem__ = __iter__ = _refuse

    def __bool__(self) -> bool:
        return True

    def __format__(self, spec: str) -> str:
        return self._refuse() if spec else self

    def __add__(self, other: str) -> str:
        return sealed("".join([self, other]))

    def __radd__(self, other: str) -> str:
        return sealed("".join([other, self]))


for _method in ["__lt__", "__le__", "__gt__", "__ge__", *(n for n in vars(str) if n[0] != "_")]:
    if _method not in ("format", "join", "strip", "lstrip", "rstrip"):
        setattr(_Unfinished, _method, _Unfinished._refuse)


def sealed(text: str) -> str:
    return _Unfinished(text) if has_markers(text) else text


def shown(value: Any) -> Any:
    """What to format in place of `value`."""
    if not any(map(is_symbolic, tree.leaves(value))):
        return value
    return tree.map(lambda leaf: _Field(to_tensor(leaf)) if is_symbolic(leaf) else leaf, value)


def formatting(function: Callable[..., str]) -> Callable[..., str]:
    """`str`, `format` or the like, for symbolic arguments too."""
    return lambda *args, **kwargs: sealed(function(*map(shown, args), **shown(kwargs)))


def has_markers(value: Any) -> bool:
    return isinstance(value, str) and _MARKER.search(value) is not None


def template_of(text: str) -> tuple[str, list[Tensor]]:
    """A format string, and the tensors for its fields."""
    tensors = []

    def field(marker: re.Match[str]) -> str:
        tensor, spec = activity.fields[int(marker[1])]
        tensors.append(tensor)
        return f"{{:{spec}}}" if spec else "{}"

    return _MARKER.sub(field, effects.escape(text)), tensors


def stage_print(*values: Any, sep: str | None = None, end: str | None = None) -> None:
    line = (" " if sep is None else sep).join(str(shown(value)) for value in values)
    template, tensors = template_of(line + ("\n" if end is None else end))
    effects.print_formatted(template if tensors else template.format(), *tensors)


def stage_check(pred: Any, message: str, *values: Any) -> None:
    if has_markers(message) and not values:
        message, tensors = template_of(message)
        values = tuple(tensors)
    effects.check(pred, message, *values)


def print_(*values: Any, file: Any = None, flush: bool = False, **options: Any) -> None:
    """Compiled if it shows a tensor or stands in a branch or loop that is; otherwise Python's."""
    assert context.scope is not None
    leaves = tree.leaves(values)
    has_tensors = any(isinstance(leaf, Operators) for leaf in leaves)
    if not (has_tensors or context.scope.parent or any(map(has_markers, values))):
        for trial in activity.trials:
            trial.is_spoilt = True
        print(*values, file=file, flush=flush, **options)
    elif file is None or file is sys.stdout:
        stage_print(*values, **options)
    else:
        raise Refusal("a compiled print writes to standard output only. Leave out `file=`.")
