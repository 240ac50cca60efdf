"""The device that a node is placed on, and the scope that gives nodes one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from anabranch.arrays.control.arguments import expect_callable
from anabranch.support import tree
from anabranch.tracing.recording import recordable
from anabranch.tracing.scopes import context
from anabranch.tracing.staging import to_operand

KINDS = ("cpu", "gpu", "tpu", "xla_cpu")  # the last is PJRT's CPU client
_PART = re.compile(
    r"job:(?P<job>[\w*-]+)|replica:(?P<replica>\d{1,9}|\*)|task:(?P<task>\d{1,9}|\*)"
    r"|device:(?P<kind>[a-z]\w*|\*)(:(?P<number>\d{1,9}|\*))?",
    re.ASCII,
)


class Device(NamedTuple):
    """A `task` of None is whichever process runs the program."""

    task: int | None = None
    kind: str = "cpu"
    number: int = 0
    strict: bool = False

    def __str__(self) -> str:
        return f"{'' if self.task is None else f'/task:{self.task}'}/{self.kind}:{self.number}"


ANY_XLA_DEVICE = Device(kind="xla")  # what exported StableHLO runs on


def parse_device(name: str) -> dict[str, str]:
    """The fields that a name in one of TensorFlow's spellings gives."""
    fields: dict[str, str] = {}
    for part in filter(None, name.lower().split("/")):
        is_short = part.partition(":")[0] in KINDS
        found = _PART.fullmatch(f"device:{part}" if is_short else part)
        given = {key: text for key, text in found.groupdict().items() if text} if found else {}
        if not given or not fields.keys().isdisjoint(given):
            raise ValueError(
                f"{name!r} is no device name. Write one such as '/cpu:1', '/device:GPU:0' or"
                " '/task:1/cpu:0'."
            )
        fields |= given
    return {key: text for key, text in fields.items() if text != "*"}


@contextmanager
def placed_on(device: Device | None) -> Iterator[None]:
    outer, context.device = context.device, device
    try:
        yield
    finally:
        context.device = outer


def device_type() -> str:
    """The type of the device in force, as TensorFlow spells it."""
    if context.device is None and context.scope is not None:
        context.scope.root.assumes_a_cpu = True
    return (context.device or Device()).kind.upper()


@recordable
def execute_fn_for_device(
    device_branch_fns: Mapping[str, Callable[[], Any]],
    default_fn: Callable[[], Any],
    name: str = "execute_fn",
) -> Any:
    """Runs the function for the type of the device that this call is placed on, such as "GPU"."""
    branches = branches_by_type(device_branch_fns, default_fn)
    return tree.map(to_operand, branches.get(device_type(), default_fn)())


def branches_by_type(functions: Any, default: Any) -> dict[str, Callable[[], Any]]:
    if not isinstance(functions, Mapping) or not all(isinstance(key, str) for key in functions):
        raise TypeError("device_branch_fns must be a dict from device types to functions")
    if not functions:
        raise ValueError("device_branch_fns must hold at least one branch")
    for key, function in functions.items():
        expect_callable(function, f"the branch for {key!r}")
    expect_callable(default, "default_fn")
    return {key.upper(): function for key, function in functions.items()}
