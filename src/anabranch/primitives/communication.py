"""What devices say to each other: transfers, which the partitioner adds, and collectives.

`link` is a parameter of one device's part of a program, so that no program holds an address. In
native code it is the address of a record; the interpreter gets the object that owns the record.
"""

from dataclasses import dataclass
from typing import Any

from anabranch.ir.graph import Value
from anabranch.ir.primitive import Primitive, always, locate
from anabranch.ir.types import TensorType
from anabranch.primitives.derivatives import CONSTANT, Tangent
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import current_origin

SEND, RECEIVE, GATHER = "broadcast_send", "broadcast_recv", "all_gather"
REDUCTIONS = ("sum", "prod", "min", "max", "mean")
ROLES = (SEND, RECEIVE, GATHER, *REDUCTIONS)
_BETWEEN_DEVICES: dict[str, Any] = {
    "may_fail": always,
    "effect": True,
    "declines": {
        "batching": "devices meet once for each element, in order",
        "export": "it talks to the other devices of this run",
    },
}


@dataclass(frozen=True)
class Meeting:
    """One member's side of a collective."""

    role: str
    group_size: int
    group_key: int
    instance_key: int
    timeout: float | None

    @property
    def rows(self) -> int:
        return 1 if self.role in (SEND, RECEIVE) else self.group_size

    def __str__(self) -> str:
        keys = f"group_key={self.group_key}, instance_key={self.instance_key}"
        return f"{'all_reduce' if self.role in REDUCTIONS else self.role}({keys})"


def _collective_type(x: Value, *link: Value, meeting: Meeting) -> TensorType:
    return TensorType(x.tensor_type.dtype, (meeting.rows, *x.tensor_type.shape))


def _has_no_derivative(*operands: Any, meeting: Meeting) -> Any:
    message = (
        f"{meeting} has no derivative. Reduce the gradient and not the loss, or pass its argument"
        " through ab.stop_gradient."
    )
    raise UnsupportedError(locate(message, current_origin()))


# collective(x, link) stacks what the members give, in the order of their devices. In a broadcast
# only the sender gives anything. The partitioner adds `link`.
collective = Primitive(
    "collective",
    _collective_type,
    lambda x, link, *, meeting: link.item().exchange(x),
    derivative=Tangent(_has_no_derivative),
    **_BETWEEN_DEVICES,
)

# send(x, link) and receive(link) are the two ends of a channel. `type` holds no Size.
send = Primitive(
    "send",
    lambda x, link, *, type: None,
    lambda x, link, *, type: link.item().send(x),
    derivative=CONSTANT,
    **_BETWEEN_DEVICES,
)
receive = Primitive(
    "receive",
    lambda link, *, type: type,
    lambda link, *, type: link.item().receive(),
    derivative=CONSTANT,
    **_BETWEEN_DEVICES,
)
