"""Links between ranks, in MPI's nonblocking point-to-point calls, so that every wait can end.

Short data travels with its header. Long data follows in a message of its own, once the receiver
knows how long it is, so unequal shapes are found before any is moved. A channel's sends are
synchronous ones, which is what bounds it.

A handle is an int in MPICH and a pointer in Open MPI. Either is passed as a 64-bit word.
"""

from anabranch.backends.llvm.emit.emitter import I32, I64, Function, Val
from anabranch.backends.llvm.links import common
from anabranch.backends.llvm.links.records import Entry, Event, Header, Link, Peer, Room
from anabranch.backends.llvm.runtime.layout import Block, Field
from anabranch.backends.llvm.runtime.reporting import is_cancelled

LONGEST_MESSAGE = 2**31 - 1
_STATUS_WORDS = 16  # more than any library's MPI_Status


class _Calls:
    def __init__(self, f: Function, context: Val, link: Val) -> None:
        self.f, self.context, self.link = f, context, link

    def _call(self, function: Field, *arguments: Val) -> None:
        with self.f.if_(self.f.call_pointer(function.get(self.link), I32, *arguments) != 0):
            common.tell_owner(self.context, self.link, Event.MPI_ERROR)

    def start(
        self, function: Field, data: Val, size: Val | int, rank: Val, tag: Val, request: Val
    ) -> None:
        f, link, size = self.f, self.link, self.f.value(I64, size)
        with f.if_(size > LONGEST_MESSAGE, likely=False):
            common.tell_owner(self.context, link, Event.TOO_LARGE)
        with f.else_():
            count, peer, label = (f.cast(number, I32) for number in (size, rank, tag))
            byte, comm = Link.MPI_BYTE.get(link), Link.MPI_COMM.get(link)
            self._call(function, data, count, byte, peer, label, comm, request)

    def finish(self, request: Val, failure: int | None) -> None:
        """Waits for a request. If the call has failed, the function returns `failure`."""
        f = self.f
        done, status = f.alloca(I32), f.alloca(I64, _STATUS_WORDS)

        def is_done() -> Val:
            f.store(done, f.const(I32, 1))
            self._call(Link.MPI_TEST, request, done, status)
            return f.load(done, I32) != 0

        common.wait(f, self.context, self.link, is_done, lambda: f.ret(failure))
        with f.if_(is_cancelled(self.context), likely=False):
            f.ret(failure)


def reserve(f: Function, context: Val, link: Val, size: Val) -> None:
    slot = common.slot_of(link, Link.SENT.get(link))
    with f.loop(0, 2) as at:
        _Calls(f, context, link).finish(Entry.REQUESTS.address(slot, at), 0)
    common.make_room(f, context, slot, size)
    f.ret(common.message_in(slot))


def commit(f: Function, context: Val, link: Val) -> None:
    calls, slot = _Calls(f, context, link), common.slot_of(link, Link.SENT.get(link))
    size, to = Entry.BYTES.get(slot), (Link.PEER.get(link), Link.TAG.get(link))
    head = 8 + f.select(common.is_short(slot), size, 0)
    calls.start(Link.MPI_ISSEND, Entry.BYTES.address(slot), head, *to, Entry.REQUESTS.address(slot))
    with f.if_(~common.is_short(slot)):
        calls.start(
            Link.MPI_ISEND, Entry.BUFFER.get(slot), size, *to, Entry.REQUESTS.address(slot, 1)
        )
    Link.SENT.set(link, Link.SENT.get(link) + 1)


def peek(f: Function, context: Val, link: Val) -> None:
    calls, slot = _Calls(f, context, link), f.offset(link, Link.WORDS, I64)
    source, request = (Link.PEER.get(link), Link.TAG.get(link)), Entry.REQUESTS.address(slot)
    calls.start(Link.MPI_IRECV, Entry.BYTES.address(slot), 8 + Entry.SHORT_BYTES, *source, request)
    calls.finish(request, 0)
    with f.if_(~common.is_short(slot)):
        common.make_room(f, context, slot, Entry.BYTES.get(slot))
        calls.start(Link.MPI_IRECV, Entry.BUFFER.get(slot), Entry.BYTES.get(slot), *source, request)
        calls.finish(request, 0)
    f.ret(common.message_in(slot))


def release(f: Function, context: Val, link: Val) -> None:
    """The sender's slot was freed when its message was matched, so this only counts."""
    Link.TAKEN.set(link, Link.TAKEN.get(link) + 1)


def exchange(f: Function, context: Val, link: Val, own: Val, out: Val) -> None:
    room = Link.ROOM.get(link)
    with f.if_(Room.IS_JOINED.get(room) == 0, likely=False):
        common.tell_owner(context, link, Event.JOIN)
        with f.if_(is_cancelled(context)):
            f.ret()
    Room.IS_JOINED.set(room, 0)  # until the members are known to be in step again
    calls, members, me = _Calls(f, context, link), Link.COUNT.get(link), Room.MEMBER.get(room)
    size, data = Header.BYTES.get(own), Header.DATA.get(own)
    is_short, head = size <= Header.SHORT_BYTES, 8 * (Header.SIZES.word + Header.RANK.get(own))

    def peer(member: Val) -> Val:
        return Room.HEADERS.address(room, members + member * Peer.WORDS)

    def receive(member: Val, into: Val, length: Val | int) -> None:
        source = Peer.RANK.get(peer(member)), Peer.TAG.get(peer(me)) + member
        calls.start(Link.MPI_IRECV, into, length, *source, Peer.REQUESTS.address(peer(member)))

    def send(member: Val, start: Val, length: Val) -> None:
        to = Peer.RANK.get(peer(member)), Peer.TAG.get(peer(member)) + me
        calls.start(Link.MPI_ISEND, start, length, *to, Peer.REQUESTS.address(peer(member), 1))

    def finish_all() -> None:
        with f.loop(0, members) as member, f.if_(member != me), f.loop(0, 2) as at:
            calls.finish(Peer.REQUESTS.address(peer(member), at), None)

    message, attached = Room.HEADERS.get(room, me), f.select(is_short, size, 0)
    attached = f.select(common.gives_data(own), attached, 0)
    f.copy_bytes(message, own, head)
    f.copy_bytes(f.offset(message, head), data, attached)
    with f.loop(0, members) as member, f.if_(member != me):
        send(member, message, head + attached)
        receive(member, Room.HEADERS.get(room, member), Header.MOST_BYTES)
    finish_all()
    with f.if_(common.check_agreement(f, context, link, own)):
        with f.if_(is_short), f.loop(0, members) as member:
            other = Room.HEADERS.get(room, member)
            with f.if_(common.gives_data(other)):
                f.copy_bytes(common.row_of(own, member, out), f.offset(other, head), size)
        with f.else_():
            # A call that fails frees its heap, into which MPI may still write. So hide the heap.
            ring = Block.NEXT.get(context), Block.PREVIOUS.get(context)
            Block.NEXT.set(context, context)
            Block.PREVIOUS.set(context, context)
            with f.loop(0, members) as member, f.if_(member != me):
                with f.if_(common.gives_data(Room.HEADERS.get(room, member))):
                    receive(member, common.row_of(own, member, out), size)
                with f.if_(common.gives_data(own)):
                    send(member, data, size)
            with f.if_(common.gives_data(own)):
                f.copy_bytes(common.row_of(own, me, out), data, size)
            finish_all()
            Block.NEXT.set(context, ring[0])
            Block.PREVIOUS.set(context, ring[1])
    Room.IS_JOINED.set(room, 1)
