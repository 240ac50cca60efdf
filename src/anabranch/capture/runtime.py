"""The names that rewritten code calls."""

from typing import Any

from anabranch.capture.activity import Refusal, is_symbolic
from anabranch.capture.branches import (
    BROKE,
    CONTINUED,
    and_,
    choose,
    if_,
    not_,
    or_,
    result,
    returned,
    then,
    truth,
)
from anabranch.capture.calls import callee, header_callee, with_property
from anabranch.capture.containers import (
    Attributes,
    assign,
    assignable,
    augment,
    compare,
    indexable,
    overwritten,
    unread,
)
from anabranch.capture.exceptions import Catching, raised, uncatchable
from anabranch.capture.loops import for_, while_
from anabranch.capture.matching import FALSE, TRUE, match_
from anabranch.capture.merging import read
from anabranch.capture.sizes import as_declared
from anabranch.capture.state import Frame
from anabranch.capture.substitutes import power
from anabranch.capture.text import sealed, shown

__all__ = [
    "BROKE", "CONTINUED", "FALSE", "TRUE", "Attributes", "Catching", "Frame", "and_", "as_declared",
    "assign", "assignable", "augment", "callee", "choose", "compare", "filter_", "for_",
    "header_callee", "if_", "indexable", "match_", "not_", "or_", "overwritten", "power", "raised",
    "read", "result", "returned", "sealed", "shown", "then", "truth", "uncatchable", "unread",
    "while_", "with_property",
]  # fmt: skip


def filter_(test: Any) -> Any:
    """The `if` of a comprehension."""
    if is_symbolic(test):
        raise Refusal(
            "a comprehension cannot filter on a tensor, since its length must be known when"
            " compiling. Write `a if test else b`, a `for` statement, or index with a mask."
        )
    return test
