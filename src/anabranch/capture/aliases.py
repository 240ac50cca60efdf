"""Guards the identity of containers that a tensor chooses between.

After `chosen = a if test else b`, `chosen` is a new container of merged items. That is right for as
long as none of the three is changed in place, so such a change is refused when the trace ends.
"""

from __future__ import annotations

import dataclasses
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from anabranch.capture.activity import Refusal, activity
from anabranch.capture.state import Snapshot
from anabranch.capture.syntax import RUNTIME
from anabranch.tracing.scopes import current_origin


def note_copy(copy: Any, sources: Sequence[Any], label: str, before: Snapshot) -> None:
    """Notes that `copy`, which is now in its variable, stands for one of `sources`."""
    mutable = [x for x in sources if isinstance(x, list | dict) or dataclasses.is_dataclass(x)]
    older = [source for source in mutable if before.has_seen(source) and source is not copy]
    if not older:
        return
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    own = [frame for frame in frames if RUNTIME in frame.f_code.co_freevars]
    named = Snapshot(None, [*before.roots, *(x for f in own for x in f.f_locals.values())])
    if shared := [source for source in older if named.has_seen(source)]:
        activity.copies.append((Snapshot(None, [copy, *shared]), label, current_origin()))


def check_copies() -> None:
    for made, label, origin in activity.copies:
        if made.has_changed():
            raise Refusal(
                f"which container {label} is depends on a tensor here, and later one of them is"
                " changed in place. Change a copy of it, or choose between copies.",
                origin,
            )
