"""`device` and `devices`: from a name to a device that exists."""

from __future__ import annotations

import importlib.util
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from anabranch.arrays.devices import Device, parse_device, placed_on
from anabranch.distributed import ranks
from anabranch.tracing.scopes import context

# For each kind of accelerator, its platform in PJRT and the packages that could provide that.
_PLATFORMS = {
    "gpu": ("gpu", ("jax_plugins",)),
    "tpu": ("tpu", ("libtpu",)),
    "xla_cpu": ("cpu", ("jax",)),
}
_OWN_JOBS = ("localhost", "worker")
_used_cpus = {0}
_reported: set[str] = set()


@cache
def accelerator(kind: str, number: int) -> Any:
    """PJRT's device, or None. JAX is slow to import, so it is asked only if it may have one."""
    platform, packages = _PLATFORMS.get(kind, ("", ()))
    if not any(importlib.util.find_spec(package) for package in packages):
        return None
    from anabranch.backends.stablehlo.runtime import find_device

    return find_device(platform, number)


@cache
def kernel_driver(kind: str, number: int) -> Any:
    """What launches our own kernels on an accelerator that exists, or None."""
    from importlib import metadata

    if kind != "gpu" or not any(metadata.distributions(name="cuda-bindings")):
        return None
    device = accelerator(kind, number)
    if "cuda" not in device.client.platform_version.lower():
        return None
    from anabranch.backends.llvm.gpu.cuda import CudaDriver

    return CudaDriver(device.local_hardware_id)


def _resolve(name: str, outer: Device | None) -> tuple[Device, str | None]:
    """The device to use, and what is missing if that is only a stand-in.

    A stand-in keeps its numbers, so that the members of a collective stay apart.
    """
    fields, outer = parse_device(name), outer or Device()
    task = int(fields["task"]) if "task" in fields else outer.task
    kind = fields.get("kind", outer.kind)
    number = int(fields.get("number", 0 if "kind" in fields else outer.number))
    missing = None
    if fields.get("job", "localhost") not in _OWN_JOBS or int(fields.get("replica", 0)):
        missing = "there is no such job or replica"
    elif "task" in fields and int(fields["task"]) >= ranks.size():
        missing = f"its task needs `mpiexec -n {int(fields['task']) + 1}` or more"
    if fields.get("job") == "localhost" and task == 0:
        task = None  # how TensorFlow spells this process
    if kind != "cpu" and accelerator(kind, number) is None:
        missing = f'no {kind.upper()} {number} was found; that takes "anabranch[xla]" and a plugin'
        kind = "cpu"
    return Device(task, kind, number), missing


def _warn_once(name: str, missing: str) -> None:
    if name not in _reported:
        _reported.add(name)
        warnings.warn(
            f"the device {name} is missing, so its ops run on the CPU: {missing}", stacklevel=3
        )


def device(name: str | None, strict: bool = False) -> AbstractContextManager[None]:
    """Places the ops inside on a device. What `name` leaves out comes from the scope around it.

    A missing device warns once and runs on the CPU, or with `strict` raises a ValueError.
    """
    if name is None:
        return placed_on(Device())
    if not isinstance(name, str):
        raise TypeError(f"a device name is a string such as '/cpu:1', found {name!r}")
    found, missing = _resolve(name, None)
    if missing and strict:
        raise ValueError(f"the device {name} is missing: {missing}")
    if missing:
        _warn_once(name, missing)
    elif found.kind == "cpu":
        _used_cpus.add(found.number)
    return _entered(name, strict)


@contextmanager
def _entered(name: str, strict: bool) -> Iterator[None]:
    found = _resolve(name, context.device)[0]
    with placed_on(found._replace(strict=strict and found.kind != "cpu")):
        yield


def device_of_field(name: str, outer: Device | None, has_collectives: bool) -> Device | None:
    """Where a graph's node runs, given its device field and the device of the node around it.

    Graphs often name the cluster that trained them. Threads in its place would only be slower, so
    such a field is ignored, unless collectives need their members apart.
    """
    if not name:
        return outer
    try:
        found, missing = _resolve(name, outer)
    except ValueError:
        found, missing = outer or Device(), "that is no device name"
    if missing:
        _warn_once(name, missing)
        if not has_collectives:
            return outer
    if found.task == 0 and ranks.size() == 1:
        found = found._replace(task=None)
    return None if outer is None and found == Device() else found


def devices() -> list[str]:
    """This process's devices, then under MPI the first CPU of each rank.

    Any `/cpu:N` may be used. The list has one for each core, and those that have been named.
    """
    cpus = sorted({*range(os.cpu_count() or 1), *_used_cpus})
    found = [Device(None, "cpu", number) for number in cpus]
    for kind in "gpu", "tpu":
        number = 0
        while accelerator(kind, number) is not None:
            found.append(Device(None, kind, number))
            number += 1
    if ranks.size() > 1:
        found += [Device(task) for task in range(ranks.size())]
    return list(map(str, found))
