"""Errors in traced code.

An error in a branch that is being traced unwinds as usual up to that branch, which turns it into
a check that fails when control gets there. Compiled code cannot catch, so a `try` around anything
that might fail at run time in a way that it would catch is refused.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from anabranch.arrays.callbacks import stage_callback
from anabranch.arrays.effects import check_as
from anabranch.capture.errors import Refusal, Unreachable, raised_here, unmark
from anabranch.capture.objects import inside
from anabranch.capture.packer import Packer
from anabranch.capture.recipes import Late, Run, Use
from anabranch.capture.text import Text, formatted
from anabranch.capture.unions import Union
from anabranch.capture.values import Traced
from anabranch.ir.graph import Node, Region
from anabranch.ir.primitive import Primitive, has_unknown_sizes, locate
from anabranch.ir.types import FLOAT64, TensorType, is_integer
from anabranch.passes.recursion.blocks import RecursiveCall
from anabranch.primitives import elementwise
from anabranch.primitives.foreign import is_foreign
from anabranch.support.errors import ExecutionError, execution_error
from anabranch.tracing.scopes import context, located

# These are mistakes wherever they stand, so they are reported at once.
_MISTAKES = (NameError, AttributeError, TypeError)
_MISSED: dict[Primitive, type[BaseException]] = {
    elementwise.divide: ZeroDivisionError,
    elementwise.floor_divide: ZeroDivisionError,
    elementwise.remainder: ZeroDivisionError,
    elementwise.exp: OverflowError,
    elementwise.power: OverflowError,
}


def stage_raise(error: BaseException) -> bool:
    """Makes the current region fail at run time, if that is what `error` means."""
    if isinstance(error, Unreachable):
        return error.scope is context.scope
    found = raised_here(error)
    unmark(error)
    is_mistake = isinstance(error, _MISTAKES) and not isinstance(error, UnboundLocalError)
    if found is None or (is_mistake and not found[1]):
        return False
    kind, origin, message = type(error), found[0], message_of(error)
    state = _state_of(error) if found[1] else {}
    with located(origin):
        if state or (found[1] and len(error.args) > 1):
            _stage_whole(kind, error.args, state)
        elif isinstance(message, str):
            check_as(kind, False, message)
        elif template := message.template():
            check_as(kind, False, template[0], *template[1])
        else:
            packer = Packer(Use.SHOWN)
            render = packer.pack(message)

            def fail(*arrays: Any) -> None:
                raise execution_error(kind)(locate(render(Run(arrays)), origin))

            stage_callback(fail, packer.outputs, [], "this `raise`")
    return True


def _stage_whole(kind: type[BaseException], args: Any, state: dict[str, Any]) -> None:
    """For an error that holds more than a message."""
    packer = Packer(Use.SHOWN)
    parts = packer.pack((args, tuple(state.items())))

    def fail(*arrays: Any) -> None:
        given, attributes = parts(Run(arrays))
        error = kind.__new__(execution_error(kind), *given)
        vars(error).update(attributes)
        raise error

    stage_callback(fail, packer.outputs, [], "this `raise`")


def holds_traced_values(error: BaseException) -> bool:
    held = inside((error.args, tuple(_state_of(error).values())))
    return any(isinstance(each, Traced | Late | Union) for each in held)


def _state_of(error: BaseException) -> dict[str, Any]:
    return {name: x for name, x in vars(error).items() if not name.startswith("_anabranch")}


def message_of(error: BaseException) -> str | Text:
    if all(type(arg) in (str, int, float) for arg in error.args):
        return str(error) or f"{type(error).__name__} was raised"
    return formatted(str, error.args[0] if len(error.args) == 1 else error.args)


def _failures(node: Node) -> Iterator[type[BaseException]]:
    if "fault" in node.attrs:
        yield execution_error(node.attrs["fault"].also)
    elif not node.regions and node.may_fail:
        if has_unknown_sizes(node) or node.primitive is elementwise.power:
            yield execution_error(ValueError)
        if not node.primitive.elementwise:
            yield execution_error(IndexError)
        elif is_integer(node.outputs[0].tensor_type.dtype):
            yield execution_error(ZeroDivisionError)


def _missed(node: Node) -> type[BaseException] | None:
    """What Python's floats may raise here, where compiled code goes on with an infinity or NaN."""
    if node.primitive not in _MISSED or node.outputs[0].type != TensorType(FLOAT64, ()):
        return None
    is_known = node.inputs[-1].constant is not None and node.primitive is not elementwise.power
    return None if is_known else _MISSED[node.primitive]


class Watch:
    """Notes the nodes that the body of a `try` stages."""

    def __init__(self) -> None:
        assert context.scope is not None
        self.scope, self.start = context.scope, len(context.scope.nodes)
        # An op that was staged earlier would be reused, and so go unseen.
        self.scope.known_nodes.clear()

    def nodes(self) -> Iterator[Node]:
        return Region((), self.scope.nodes[self.start :], ()).walk()

    def has_nodes(self) -> bool:
        return len(self.scope.nodes) > self.start

    def may_fail(self) -> bool:
        return any(is_foreign(node) or any(_failures(node)) for node in self.nodes())

    def refuse_to_catch(self, classes: Sequence[type]) -> None:
        for node in self.nodes():
            missed = _missed(node)
            if missed and any(issubclass(missed, kind) for kind in classes):
                raise Refusal(
                    f"compiled code gives an infinity or NaN at {node.origin}, and never raises"
                    f" the {missed.__name__} that this would catch. Test for the case with `if`."
                )
            caught = [kind for kind in _failures(node) if issubclass(kind, tuple(classes))]
            if caught or is_foreign(node) or isinstance(node.primitive, RecursiveCall):
                name = caught[0].__name__ if caught and caught[0] is not ExecutionError else "error"
                raise Refusal(
                    f"compiled code cannot catch the {name} that {node.origin} may raise when"
                    " it runs. Test for the case with `if`, or catch it around the call of"
                    " the compiled function."
                )
