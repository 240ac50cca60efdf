"""Telling the user what an exported file leaves out."""

import string
import sys
import warnings
from collections.abc import Sequence

from anabranch.ir.graph import Node, Region
from anabranch.ir.primitive import locate
from anabranch.ir.types import EMULATED, TensorType
from anabranch.primitives.foreign import is_foreign
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import PACKAGE_FOLDER

_SHOWN = 5


def message_of(node: Node) -> str:
    """What a check or a print says, in one line and with `...` for its values."""
    template = node.attrs["template"] if "template" in node.attrs else node.attrs["fault"].message
    return f'"{" ".join(without_values(template).split())}"'


def without_values(template: str) -> str:
    pieces = string.Formatter().parse(template)
    return "".join(literal + ("" if field is None else "...") for literal, field, _, _ in pieces)


def refuse_foreign_calls(program: Region) -> None:
    for value in (*program.params, *program.results):
        if isinstance(value.type, TensorType) and value.type.dtype in EMULATED:
            raise UnsupportedError(
                f"an argument or a result of {value.type.dtype} cannot be exported or sent to an"
                " accelerator. Pass float32, or the real and imaginary parts, and convert inside."
            )
    for node in filter(is_foreign, program.walk()):
        message = (
            f"{node.attrs['target']} runs only in this process, on the CPU, so it cannot be"
            " exported or put in a loop on an accelerator. Pass its result as an argument."
        )
        raise UnsupportedError(locate(message, node.origin))


def warn_of(nodes: Sequence[Node], consequence: str) -> None:
    """One warning for all of `nodes`, if there are any, at the user's line."""
    places = list(dict.fromkeys(f"{message_of(node)} at {node.origin}" for node in nodes))
    if len(places) > _SHOWN:
        places[_SHOWN:] = [f"and {len(places) - _SHOWN} more"]
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    if places:
        warnings.warn(f"{consequence}: {'; '.join(places)}", stacklevel=level)
