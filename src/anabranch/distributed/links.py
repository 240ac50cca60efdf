"""The owners of the records through which native code communicates, and their error messages."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from functools import cache, lru_cache
from typing import Any

import numpy as np

from anabranch.arrays.devices import KINDS, Device
from anabranch.backends.llvm import links
from anabranch.backends.llvm.executable import Executable
from anabranch.backends.llvm.links.records import Entry, Event, Header, Link, Peer, Room
from anabranch.backends.llvm.targets import jit
from anabranch.distributed import ranks
from anabranch.distributed.layout import Transfer
from anabranch.ir.graph import Node
from anabranch.ir.primitive import Primitive, locate
from anabranch.ir.types import DTYPES, INDEX, TensorType, Type, forget_sizes
from anabranch.primitives import communication
from anabranch.primitives.communication import RECEIVE, REDUCTIONS, ROLES, SEND
from anabranch.support.errors import ExecutionError
from anabranch.tracing.scopes import bind
from anabranch.tracing.staging import trace_program

Array = np.ndarray[Any, Any]

SAME_PATH = "Arguments that steer a loop or a branch across tasks must be equal on all ranks."
_DEFAULT_TIMEOUT = 60.0
_lock = threading.Lock()
_shared_rooms: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()
_seats: dict[Any, _Seat] = {}
_abandoned: list[Channel] = []


def default_timeout() -> float:
    text = os.environ.get("ANABRANCH_COLLECTIVE_TIMEOUT") or str(_DEFAULT_TIMEOUT)
    if not text.replace(".", "", 1).isdecimal() or not float(text):
        raise ValueError(f"ANABRANCH_COLLECTIVE_TIMEOUT is {text!r}, not a number of seconds")
    return float(text)


def _record(words: int) -> Array:
    """Zeros that share no cache line with anything else."""
    room = np.zeros(words + 32, np.int64)
    start = -room.ctypes.data % 128 // 8
    return room[start : start + words]


@cache
def _mpi_words(mpi: Any) -> list[int]:
    library = ctypes.CDLL(mpi.__file__)  # its symbols include those of the MPI that it links to
    functions = library.MPI_Isend, library.MPI_Issend, library.MPI_Irecv, library.MPI_Test
    addresses = [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]
    return [*addresses, mpi.COMM_WORLD.handle, mpi.BYTE.handle]


@lru_cache(maxsize=256)
def _one_node(primitive: Primitive, types: tuple[Type, ...], name: str, value: Any) -> Executable:
    """The interpreter communicates through the same transports, one compiled node at a time."""

    def program(params: list[Any]) -> list[Any]:
        result = bind(primitive, *params, **{name: value})
        return [] if result is None else [result]

    return Executable(trace_program(program, [*types, INDEX]).region, may_wait=True)


class _Link:
    def __init__(self, world: ranks.World | None, count: int, slots: int, origin: str) -> None:
        """With a `world` it goes through MPI."""
        self.world, self.origin, self.timeout = world, origin, 0.0
        self.record = _record(Link.WORDS + slots * Entry.WORDS)
        self.address = np.array(self.record.ctypes.data, np.int64)
        functions, _ = links.operations("mpi" if world else "threads")
        self.record[: len(functions)] = functions
        self.record[Link.OWNER.word], self.record[Link.COUNT.word] = id(self), count
        if world:
            self.record[Link.MPI_ISEND.word : Link.MPI_BYTE.word + 1] = _mpi_words(world.mpi)

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        self.record[Link.TIMEOUT.word] = max(int(min(seconds * 1e9, 2**62)), 1)

    def __call__(self, event: int) -> None:
        """Native code calls this."""
        raise ExecutionError(locate(f"{self} {self.explain(Event(event))}", self.origin))

    def explain(self, event: Event) -> str:
        if event is Event.TIMEOUT:
            return f"timed out after {self.timeout:g} s"
        if event is Event.TOO_LARGE:
            return "is 2 GiB or more, which is too long for one MPI message. Split the tensor."
        return "failed in MPI"


class Channel(_Link):
    def __init__(self, transfer: Transfer, world: ranks.World | None, peer: int, tag: int) -> None:
        super().__init__(world, transfer.depth, transfer.depth, transfer.origin)
        self.transfer, self.type = transfer, forget_sizes(transfer.value.type)
        slots = self.record[Link.WORDS :].reshape(-1, Entry.WORDS)
        weakref.finalize(self, _free_buffers, slots).atexit = False
        if world:  # within a process, whatever a device waits for will either come or fail
            self.set_timeout(default_timeout())
            self.record[Link.PEER.word], self.record[Link.TAG.word] = peer, tag
            slots[:, Entry.REQUESTS.word :] = world.mpi.REQUEST_NULL.handle

    def explain(self, event: Event) -> str:
        advice = f". {SAME_PATH} If a task is only slow, raise ANABRANCH_COLLECTIVE_TIMEOUT."
        return super().explain(event) + advice * (event is Event.TIMEOUT)

    def backlog(self) -> int:
        """How many more values this process has sent than received."""
        return int(self.record[Link.SENT.word] - self.record[Link.TAKEN.word])

    def abandon(self) -> None:
        """After a failed run, MPI may still use the record."""
        if self.world:
            _abandoned.append(self)

    def send(self, x: Array) -> None:
        _one_node(communication.send, (self.type,), "type", self.type).run([x, self.address])

    def receive(self) -> Array:
        return _one_node(communication.receive, (), "type", self.type).run([self.address])[0]

    def __str__(self) -> str:
        source, target = self.transfer.source, self.transfer.target
        return f"the transfer of a {self.type} from {source} to {target}"


def _free_buffers(slots: Array) -> None:
    for buffer in filter(None, slots[:, Entry.BUFFER.word].tolist()):
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(jit.symbol_address("free"))(buffer)


class _Seat:
    """One device's place in a collective between ranks. It lasts as long as the process."""

    def __init__(self, world: ranks.World, keys: tuple[int, int, int], order: int) -> None:
        self.world, self.keys, self.order, self.members = world, keys, order, keys[-1]
        self.room = _record(Room.HEADERS.word + self.members * (1 + Peer.WORDS))
        self.headers = np.zeros((self.members, Header.MOST_BYTES // 8), np.int64)
        addresses = [header.ctypes.data for header in self.headers]
        self.room[Room.HEADERS.word :][: self.members] = addresses
        self.is_announced = self.was_joined = False

    def join(self, seconds: float) -> str | None:
        """Learns who the members are and which tags they listen to, or says why it cannot."""
        world = self.world
        if self.was_joined:
            return "was interrupted earlier, so its ranks are out of step. Use another key."
        if not self.is_announced:
            world.post(self.keys, self.order, (world.rank, world.new_tags(self.members)))
            self.is_announced = True
        notes = world.wait(self.keys, self.members, seconds)
        if len(notes) < self.members:
            return f"timed out after {seconds:g} s: {_came(len(notes), self.members)}"
        if len(notes) > self.members:
            return f"has a group_size of {self.members}, but {len(notes)} devices came to it"
        peers = self.room[Room.HEADERS.word + self.members :].reshape(-1, Peer.WORDS)
        peers[:, : Peer.REQUESTS.word] = [notes[order] for order in sorted(notes)]
        peers[:, Peer.REQUESTS.word :] = world.mpi.REQUEST_NULL.handle
        self.room[Room.MEMBER.word] = sorted(notes).index(self.order)
        self.was_joined = True
        return None


def _came(count: int, members: int) -> str:
    return (
        f"{count} of its {members} members came. Each must reach it with the same keys and"
        " group_size, on a device of its own."
    )


class Member(_Link):
    """One collective node on one device."""

    def __init__(self, node: Node, device: Device, world: ranks.World | None) -> None:
        self.meeting = meeting = node.attrs["meeting"]
        super().__init__(world, meeting.group_size, 0, node.origin)
        self.device, self.type = device, forget_sizes(node.inputs[0].type)
        keys = meeting.group_key, meeting.instance_key, meeting.group_size
        order = (device.task or 0) << 32 | KINDS.index(device.kind) << 30 | device.number
        with _lock:
            if world:
                self.seat = _seats.get((keys, order)) or _Seat(world, keys, order)
                _seats[keys, order], self.room = self.seat, self.seat.room
            else:
                empty = _record(Room.HEADERS.word + meeting.group_size)
                self.room = _shared_rooms.setdefault(keys, empty)
        self.record[Link.ROOM.word], self.record[Link.ORDER.word] = self.room.ctypes.data, order
        self.set_timeout(meeting.timeout or default_timeout())

    def exchange(self, x: Array) -> Array:
        node = _one_node(communication.collective, (self.type,), "meeting", self.meeting)
        return node.run([x, self.address])[0]

    def __call__(self, event: int) -> None:
        if event != Event.JOIN:
            super().__call__(event)
        elif problem := self.seat.join(self.timeout):
            raise ExecutionError(locate(f"{self} {problem}", self.origin))

    def explain(self, event: Event) -> str:
        members = self.meeting.group_size
        if event is Event.DISAGREEMENT:
            return _disagreement(self.room[Room.HEADERS.word :][:members].tolist())
        if event is Event.TIMEOUT and not self.world:
            return f"{super().explain(event)}: {_came(self.room[Room.SEATED.word], members)}"
        return super().explain(event)

    def __str__(self) -> str:
        shown = self.device if self.world or self.device.task else self.device._replace(task=None)
        return f"the collective {self.meeting} on {shown}"


def _disagreement(headers: list[int]) -> str:
    roles, types = [], set()
    for address in headers:
        head = (ctypes.c_int64 * Header.SIZES.word).from_address(address)
        sizes = (ctypes.c_int64 * head[Header.RANK.word]).from_address(address + len(head) * 8)
        roles.append(ROLES[head[Header.ROLE.word]])
        types.add(str(TensorType(DTYPES[head[Header.DTYPE.word]], tuple(sizes))))
    if len(set(roles)) > 1 and set(roles) != {SEND, RECEIVE}:
        ops = sorted({f"all_reduce by {role}" if role in REDUCTIONS else role for role in roles})
        return f"has members that call different ops: {' and '.join(ops)}"
    if roles[0] in (SEND, RECEIVE) and roles.count(SEND) != 1:
        return f"needs one sender, but has {roles.count(SEND)} senders"
    return f"has members that differ in shape or dtype: {' and '.join(sorted(types))}"
