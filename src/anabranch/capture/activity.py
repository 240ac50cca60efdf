"""What capture is in the middle of on this thread, and how it refuses."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import TYPE_CHECKING, Any

from anabranch.ir.primitive import locate
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.operators import Operators
from anabranch.tracing.scopes import Scope, context, current_origin
from anabranch.tracing.tensor import to_tensor

if TYPE_CHECKING:
    from anabranch.capture.state import Snapshot

DEEPEST_RECURSION = 100
ITERATOR_USE = (
    "an iterator made outside a compiled loop or branch cannot be advanced inside it. Put its"
    " items in a list or an array, and index that."
)


class Refusal(UnsupportedError, TypeError):
    """Python that cannot be compiled to mean what it means in Python."""

    def __init__(self, message: str, origin: str | None = None) -> None:
        super().__init__(locate(message, current_origin() if origin is None else origin))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], "")


class EndlessRecursion(Refusal):
    """Unrolling a loop around it would not help, so nothing tries that."""


class _Activity(threading.local):
    def __init__(self) -> None:
        self.calls = 0  # how many captured functions have been entered from outside
        self.regions: list[tuple[CodeType, Snapshot]] = []  # the branches and loops being staged
        self.trials: list[Snapshot] = []  # the loops that run in Python, but may be undone
        self.loops = 0
        self.prefers_exact = False  # whether the loop being staged could well be unrolled instead
        self.lessons: dict[Any, Any] = {}  # what loops learnt, until the outermost one ends
        self.fields: list[Any] = []  # the tensors that have been written into strings
        self.copies: list[Any] = []  # the containers that stand for one of several


activity = _Activity()


def current_scope() -> Scope:
    assert context.scope is not None
    return context.scope


def is_symbolic(value: Any) -> bool:
    """Whether it is a tensor or a variable whose value is known only at run time."""
    return (
        isinstance(value, Operators)
        and context.scope is not None
        and to_tensor(value)._array is None
    )


@contextmanager
def staging(site: CodeType, before: Snapshot) -> Iterator[None]:
    """Encloses the tracing of a branch or a loop. Whatever that changed in Python is undone."""
    if sum(site is other for other, _ in activity.regions) >= DEEPEST_RECURSION:
        raise EndlessRecursion(
            "this recursion ends on a test of a tensor, so tracing it would never end. Write it"
            " as a while loop, or make its depth a plain Python number (see static_argnames)."
        )
    if before.names_an_iterator:
        raise Refusal(ITERATOR_USE)
    activity.regions.append((site, before))
    try:
        yield
    finally:
        activity.regions.pop()
        before.restore()


def is_older_than_region(target: Any) -> bool:
    """Whether `target` was made outside a branch or loop body that is being traced."""
    return any(before.has_seen(target) for _, before in activity.regions)


def about_to_change(target: Any, reason: str, *, undoable: bool = False) -> None:
    """Called before Python changes `target` in a way that cannot be compiled.

    That is fine for an object made in the branch or loop body that is being traced.
    """
    if is_older_than_region(target):
        raise Refusal(reason)
    if not undoable:
        for before in activity.trials:
            before.is_spoilt |= before.has_seen(target)
