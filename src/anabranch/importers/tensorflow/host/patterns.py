"""Regular expressions. They are RE2's, as in TensorFlow, so matching takes linear time."""

import re
from functools import lru_cache
from typing import Any

from anabranch.dataflow.strings import Array, expect_room, strings
from anabranch.importers.tensorflow.host.declaring import each, host_op, raw, single
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.support.limits import limit

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)


@lru_cache(256)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


def _first_length(text: bytes) -> int:
    """The bytes of the first character, or 1 if that is not valid UTF-8."""
    return len(raw(text.decode(errors="surrogateescape")[:1])) or 1


def _replace(x: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    regex, pieces = compiled(pattern), _ESCAPE.split(rewrite)
    escapes = pieces[1::2]
    expect(all(x.isdigit() or x == b"\\" for x in escapes), f"{rewrite!r} has a stray backslash")
    if any(x.isdigit() and int(x) > regex.groups for x in escapes):
        return x  # as RE2 does
    template = [int(x) if at % 2 and x.isdigit() else x for at, x in enumerate(pieces) if x]
    spent, most = 0, limit("STRING_BYTES")

    def replaced(text: bytes) -> bytes:
        nonlocal spent
        parts, position, last_end = [], 0, -1
        while position <= len(text) and (match := regex.search(text, position)):
            start, end = match.span()
            if start == end == last_end:  # no empty match right after another; skip a character
                following = position + _first_length(text[position : position + 4])
                parts.append(text[position:following])
                position = following
                continue
            new = [match[x] or b"" if isinstance(x, int) else x for x in template]
            if (spent := spent + sum(map(len, new))) > most:
                expect_room(spent)
            parts += [text[position:start], *new]
            position = last_end = end
            if not everywhere:
                break
        return b"".join([*parts, text[position:]])

    return each(replaced, x)


@host_op("StaticRegexReplace", "input: string -> output: string")
def replace_fixed(x: Array, *, pattern: str, rewrite: str, replace_global: bool = True) -> Array:
    return _replace(x, raw(pattern), raw(rewrite), replace_global)


@host_op("RegexReplace", "input: string, pattern: string, rewrite: string -> output: string")
def replace(x: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True) -> Array:
    return _replace(x, single(pattern, "pattern"), single(rewrite, "rewrite"), replace_global)


@host_op("RegexFullMatch", "input: string, pattern: string -> output: bool")
def matches(x: Array, pattern: Array) -> Array:
    regex = compiled(single(pattern, "pattern"))
    return each(lambda text: regex.fullmatch(text) is not None, x)


@host_op("StaticRegexFullMatch", "input: string -> output: bool")
def matches_fixed(x: Array, *, pattern: str) -> Array:
    return matches(x, strings([raw(pattern)]))
