"""The ops that depend on placement. The second versions take their keys as inputs."""

from typing import Any, Literal

import numpy as np

from anabranch.arrays.devices import device_type
from anabranch.distributed import collectives
from anabranch.importers.tensorflow.files.records import Shape, is_complete
from anabranch.importers.tensorflow.ops.common import entries
from anabranch.importers.tensorflow.ops.registry import OPS
from anabranch.importers.tensorflow.state.declaring import state_op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, to_tensor

Merge = Literal["Add", "Mul", "Min", "Max"]
Final = Literal["Id", "Div"]

_REDUCTIONS = {"Add": "sum", "Mul": "prod", "Min": "min", "Max": "max"}
_KEYS = "group_size: known int32, group_key: known int32, instance_key: known int32"
_TOKENS = "ordering_token: Nordering_token*resource"
_MEETS: dict[str, Any] = {
    "has_effects": True,
    "communicates": True,
    "ignores": "communication_hint subdiv_offsets wait_for max_subdivs_per_device is_stateless",
}


def _attributes(
    *, group_size: int, group_key: int, instance_key: int, shape: Shape, timeout_seconds: float = 0
) -> tuple[int, int, int, float]:
    return group_size, group_key, instance_key, timeout_seconds


@state_op("DeviceIndex", "-> index: int32")
def device_index(*, device_names: list[str]) -> Tensor:
    return to_tensor(np.int32([*device_names, device_type()].index(device_type())))


@state_op("CollectiveBcastSend", "input: T -> data: T", like=_attributes, **_MEETS)
def send(x: Tensor, **attrs: Any) -> Tensor:
    shape = attrs["shape"] if is_complete(attrs["shape"]) else sizes(x)
    return collectives.broadcast_send(x, shape, x.dtype, *_attributes(**attrs))


@state_op("CollectiveBcastSendV2", f"input: T, {_KEYS} -> data: T", **_MEETS)
def send_with_keys(
    x: Tensor, size: int, group: int, instance: int, *, timeout_seconds: float = 0
) -> Tensor:
    return collectives.broadcast_send(x, sizes(x), x.dtype, size, group, instance, timeout_seconds)


@state_op("CollectiveBcastRecv", "-> data: T", **_MEETS)
def receive(
    *,
    T: Any,
    group_size: int,
    group_key: int,
    instance_key: int,
    shape: Shape,
    timeout_seconds: float = 0,
) -> Tensor:
    if not is_complete(shape):
        raise ValueError(f"a receiver needs a whole shape, found {shape}")
    return collectives.broadcast_recv(
        shape, T, group_size, group_key, instance_key, timeout_seconds
    )


@state_op("CollectiveBcastRecvV2", f"{_KEYS}, shape: Tshape=int32 -> data: T", **_MEETS)
def receive_with_keys(
    size: int, group: int, instance: int, shape: Tensor, *, T: Any, timeout_seconds: float = 0
) -> Tensor:
    return collectives.broadcast_recv(
        tuple(entries(shape)), T, size, group, instance, timeout_seconds
    )


@state_op("CollectiveGather", "input: T -> data: T", like=_attributes, **_MEETS)
def gather(x: Tensor, **attrs: Any) -> Tensor:
    return collectives.all_gather(x, *_attributes(**attrs))


@state_op("CollectiveGatherV2", f"input: T, {_KEYS}, {_TOKENS} -> data: T", **_MEETS)
def gather_with_keys(
    x: Tensor,
    size: int,
    group: int,
    instance: int,
    _: list[Any],
    *,
    Nordering_token: int = 0,
    timeout_seconds: float = 0,
) -> Tensor:
    return collectives.all_gather(x, size, group, instance, timeout_seconds)


@state_op("CollectiveReduce", "input: T -> data: T", **_MEETS)
def reduce(
    x: Tensor,
    *,
    group_size: int,
    group_key: int,
    instance_key: int,
    merge_op: Merge,
    final_op: Final,
    timeout_seconds: float = 0,
) -> Tensor:
    how = _REDUCTIONS[merge_op]
    total = collectives.all_reduce(x, group_size, group_key, instance_key, how, timeout_seconds)
    if final_op == "Div":
        return OPS["Div"].function(total, to_tensor(x.dtype.type(group_size)))
    return total


@state_op("CollectiveReduceV2", f"input: T, {_KEYS}, {_TOKENS} -> data: T", **_MEETS)
def reduce_with_keys(
    x: Tensor,
    size: int,
    group: int,
    instance: int,
    _: list[Any],
    *,
    merge_op: Merge,
    final_op: Final,
    Nordering_token: int = 0,
    timeout_seconds: float = 0,
) -> Tensor:
    keys = {"group_size": size, "group_key": group, "instance_key": instance}
    return reduce(x, **keys, merge_op=merge_op, final_op=final_op, timeout_seconds=timeout_seconds)
