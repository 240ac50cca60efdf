"""Operations on a `Union`, which are traced once for each value that it may be."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anabranch.capture.branches import pick
from anabranch.capture.errors import TooLong
from anabranch.capture.heap import ABSENT
from anabranch.capture.unions import Union


def present(value: Any) -> Any:
    """For a use that None does not have."""
    return value.without_none() if type(value) is Union else value


def for_each(fn: Callable[..., Any], *operands: Any) -> Any:
    """`fn(*operands)`."""
    for at, union in enumerate(operands):
        if type(union) is Union:
            has_other = union.other is not ABSENT
            choices = [
                functools.partial(for_each, fn, *operands[:at], option, *operands[at + 1 :])
                for option in (*[union.other] * has_other, *union.constants)
            ]
            return pick(union.tag if has_other else union.tag - 1, choices)
    return fn(*operands)


def for_each_present(fn: Callable[..., Any], *operands: Any) -> Any:
    return for_each(fn, *map(present, operands))


def call_for_each(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a library's function, which may or may not have a use for None."""

    def call(*given: Any) -> Any:
        return fn(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    operands = [*args, *kwargs.values()]
    try:
        return for_each(call, *operands)
    except TooLong:
        raise
    except Exception:
        if not any(type(each) is Union and each.constants == (None,) for each in operands):
            raise
    return call(*(each.settled() if type(each) is Union else each for each in operands))
