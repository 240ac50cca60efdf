"""The collective ops. Each is one exchange among the members, and then ordinary array code."""

from __future__ import annotations

import numbers
from functools import lru_cache
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.arguments import may_be_equal, with_sizes
from anabranch.arrays.devices import Device, placed_on
from anabranch.ir.types import BOOL, TensorType
from anabranch.primitives import communication
from anabranch.primitives.communication import GATHER, RECEIVE, REDUCTIONS, SEND, Meeting
from anabranch.tracing.promotion import adopt, weak_fits
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import bind, context, current_origin, is_tracing, located
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.staging import trace_program
from anabranch.tracing.tensor import Tensor, from_array, to_dtype, to_tensor, type_of

_LARGEST_GROUP = 1 << 16


def _meeting(role: str, size: Any, group_key: Any, instance_key: Any, timeout: Any) -> Meeting:
    given = {"group_size": size, "group_key": group_key, "instance_key": instance_key}
    for name, number in given.items():
        if not isinstance(number, numbers.Integral):
            raise TypeError(f"{name} must be a Python int, found {number!r}")
    least = 2 if role in (SEND, RECEIVE) else 1
    if not least <= int(size) <= _LARGEST_GROUP:
        raise ValueError(f"group_size must be from {least} to {_LARGEST_GROUP}, found {size}")
    if timeout is not None and not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, found {timeout!r}")
    if timeout is not None and not float(timeout) >= 0:
        raise ValueError(f"timeout cannot be negative, found {timeout}")
    seconds = float(timeout) if timeout else None  # TensorFlow writes 0 for none given
    return Meeting(role, int(size), int(group_key), int(instance_key), seconds)


@lru_cache(maxsize=128)
def _compiled(type_: TensorType, meeting: Meeting, device: Device | None, origin: str) -> Any:
    from anabranch.distributed.running import runner_for

    def exchange(params: list[Tensor]) -> list[Tensor]:
        with placed_on(device), located(origin):
            return [_exchange(params[0], meeting)]

    return runner_for(trace_program(exchange, [type_]).region, "native")


def _exchange(x: Tensor, meeting: Meeting) -> Tensor:
    if meeting.group_size == 1:
        return xp.expand_dims(x, axis=0)
    if is_tracing():
        return bind(communication.collective, x, meeting=meeting)
    runner = _compiled(type_of(x), meeting, context.device, current_origin())
    return from_array(runner.run([x.numpy()])[0])


@recordable
def broadcast_send(
    t: Any,
    shape: Any,
    dtype: Any,
    group_size: int,
    group_key: int,
    instance_key: int,
    timeout: float | None = None,
) -> Tensor:
    """Gives `t` to the members that call `broadcast_recv` with the same keys, and returns it."""
    meeting = _meeting(SEND, group_size, group_key, instance_key, timeout)
    x, dtype, declared = to_tensor(t), to_dtype(dtype), xp.zeros(shape, BOOL)
    if (x._weak or isinstance(t, list | tuple)) and weak_fits(x.dtype, dtype):
        x = adopt(x, dtype)
    if x.dtype != dtype:
        raise TypeError(f"{meeting} is declared as {dtype}, but its tensor is {x.dtype}")
    if not may_be_equal(x.shape, declared.shape):
        raise ValueError(f"{meeting} is declared with shape {shape}, but its tensor has {x.shape}")
    message = f"the tensor of {meeting} has a size of {{}}, but is declared with {{}}"
    x = with_sizes(x, sizes(declared), message)
    return reshape_to(_exchange(x, meeting), sizes(declared))


@recordable
def broadcast_recv(
    shape: Any,
    dtype: Any,
    group_size: int,
    group_key: int,
    instance_key: int,
    timeout: float | None = None,
) -> Tensor:
    """The tensor of the member that calls `broadcast_send` with the same keys."""
    meeting = _meeting(RECEIVE, group_size, group_key, instance_key, timeout)
    blank = xp.zeros(shape, to_dtype(dtype))
    return reshape_to(_exchange(blank, meeting), list(sizes(blank)))


@recordable
def all_reduce(
    t: Any,
    group_size: int,
    group_key: int,
    instance_key: int,
    op: str = "sum",
    timeout: float | None = None,
) -> Tensor:
    """The "sum", "prod", "min", "max" or "mean" of the members' tensors, alike on all of them."""
    if op not in REDUCTIONS:
        raise ValueError(f"op must be one of {', '.join(map(repr, REDUCTIONS))}, found {op!r}")
    meeting, x = _meeting(op, group_size, group_key, instance_key, timeout), to_tensor(t)
    if x.dtype == BOOL and op not in ("min", "max"):
        raise TypeError(f"bools reduce by 'min' (all) or 'max' (any), not by {op!r}")
    rows = _exchange(x, meeting)
    combine = {"prod": xp.multiply, "min": xp.minimum, "max": xp.maximum}.get(op, xp.add)
    # In a fixed order, which a reduction does not promise: members must get the same bits.
    total = rows[0]
    for member in range(1, meeting.group_size):
        total = combine(total, rows[member])
    return total / meeting.group_size if op == "mean" else total


@recordable
def all_gather(
    t: Any, group_size: int, group_key: int, instance_key: int, timeout: float | None = None
) -> Tensor:
    """The members' tensors, joined along the first axis in the order of their devices.

    Scalars give a vector.
    """
    meeting, x = _meeting(GATHER, group_size, group_key, instance_key, timeout), to_tensor(t)
    first, *rest = sizes(x) or (1,)
    return reshape_to(_exchange(x, meeting), [first * meeting.group_size, *rest])
