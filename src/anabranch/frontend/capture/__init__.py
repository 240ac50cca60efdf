"""Plain Python control flow on tensors."""

from collections.abc import Callable
from typing import Any


def capture(fn: Callable[..., Any]) -> Callable[..., Any]:
    """What to call under a trace in place of `fn`."""
    return fn
