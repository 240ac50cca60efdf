"""The wrapper round every public op.

Inside `with graph:` a call becomes a node of that dataflow graph. Otherwise it runs, and a
mistake in it is reported with the user's line.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar

from anabranch.ir.primitive import locate
from anabranch.ops.tracing import PACKAGE_FOLDER, current_origin

P = ParamSpec("P")
R = TypeVar("R")


class Recorder(Protocol):
    def record(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...


class _Recording(threading.local):
    recorder: Recorder | None = None


recording = _Recording()


def recordable(fn: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(fn)
    def op(*args: P.args, **kwargs: P.kwargs) -> R:
        if recording.recorder is not None:
            return recording.recorder.record(op, args, kwargs)
        try:
            return fn(*args, **kwargs)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            name_the_line(error)
            raise

    return op


def name_the_line(error: Exception) -> None:
    """Adds the user's line to an error of ours. Those from the user's own code stay as they are."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    is_ours = trace is not None and trace.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
    if is_ours and len(error.args) == 1 and "\n  at " not in str(error.args[0]):
        error.args = (locate(str(error.args[0]), current_origin()),)
