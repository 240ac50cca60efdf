"""Ops in which several devices meet, in one process or across MPI ranks."""

from anabranch.arrays.host import expose_functions as _expose
from anabranch.distributed.collectives import all_gather, all_reduce, broadcast_recv, broadcast_send
from anabranch.distributed.ranks import rank, size

__all__ = ["all_gather", "all_reduce", "broadcast_recv", "broadcast_send", "rank", "size"]
_expose(globals(), __all__)
