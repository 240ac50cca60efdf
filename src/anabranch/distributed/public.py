"""The public names of this stage."""

from anabranch.distributed.placement import device, devices
from anabranch.ops.devices import execute_fn_for_device

__all__ = ["device", "devices", "execute_fn_for_device"]
