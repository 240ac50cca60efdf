"""Links between the threads of one process.

A channel is a ring with one writer and one reader. A collective is a room: members take seats
until it is full, copy straight from each other's memory, and leave together. One that gives up
before the room is full takes its header away, so a failure leaves nothing behind.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from anabranch.backends.llvm.emit.emitter import I64, Function, Val
from anabranch.backends.llvm.links import common
from anabranch.backends.llvm.links.records import Entry, Header, Link, Room


def reserve(f: Function, context: Val, link: Val, size: Val) -> None:
    sent = Link.SENT.get(link)

    def has_room() -> Val:
        Link.SEEN_TAKEN.set(link, f.atomic_load(Link.TAKEN.address(link), I64, "acquire"))
        return sent - Link.SEEN_TAKEN.get(link) < Link.COUNT.get(link)

    # The reader's count is on the reader's cache line, so look only when the ring seems full.
    with f.if_(sent - Link.SEEN_TAKEN.get(link) >= Link.COUNT.get(link)):
        common.wait(f, context, link, has_room, lambda: f.ret(0))
    slot = common.slot_of(link, sent)
    common.make_room(f, context, slot, size)
    f.ret(common.message_in(slot))


def commit(f: Function, context: Val, link: Val) -> None:
    sent = Link.SENT.get(link)
    f.atomic_store(Entry.STAMP.address(common.slot_of(link, sent)), sent + 1, "release")
    Link.SENT.set(link, sent + 1)


def peek(f: Function, context: Val, link: Val) -> None:
    taken = Link.TAKEN.get(link)
    slot = common.slot_of(link, taken)

    def has_come() -> Val:
        return f.atomic_load(Entry.STAMP.address(slot), I64, "acquire") > taken

    common.wait(f, context, link, has_come, lambda: f.ret(0))
    f.ret(common.message_in(slot))


def release(f: Function, context: Val, link: Val) -> None:
    f.atomic_store(Link.TAKEN.address(link), Link.TAKEN.get(link) + 1, "release")


def _wait_briefly(f: Function, ready: Callable[[], Val]) -> None:
    """For what other members are sure to do soon."""
    turn = f.variable(I64, 0)
    with f.while_() as waiting:
        waiting.leave_if(ready())
        f.call(f.module.helper("relax", None, [I64], common.relax), turn.get())
        turn.set(turn.get() + 1)


@contextmanager
def _locked(f: Function, room: Val) -> Iterator[None]:
    lock = Room.LOCK.address(room)
    _wait_briefly(f, lambda: f.atomic_update("xchg", lock, f.const(I64, 1), "acquire") == 0)
    yield
    f.atomic_store(lock, f.const(I64, 0), "release")


def exchange(f: Function, context: Val, link: Val, own: Val, out: Val) -> None:
    room, members = Link.ROOM.get(link), Link.COUNT.get(link)
    seated, rounds = Room.SEATED.address(room), Room.ROUND.address(room)
    Header.ORDER.set(own, Link.ORDER.get(link))
    this_round = f.variable(I64, 0)

    def sit_down() -> Val:
        with _locked(f, room):
            count = f.load(seated, I64)
            with f.if_(count < members):
                Room.HEADERS.set(room, own, count)
                this_round.set(f.load(rounds, I64))
                f.atomic_store(seated, count + 1, "release")
        return count < members

    def leave_unless_full() -> None:
        with _locked(f, room):
            count = f.load(seated, I64)
            with f.if_(count < members):
                with f.loop(0, count) as seat, f.if_(Room.HEADERS.get(room, seat) == own):
                    Room.HEADERS.set(room, Room.HEADERS.get(room, count - 1), seat)
                f.atomic_store(seated, count - 1, "release")
        with f.if_(count < members):
            f.ret()

    def is_full() -> Val:
        return f.atomic_load(seated, I64, "acquire") == members

    common.wait(f, context, link, sit_down, f.ret)
    common.wait(f, context, link, is_full, leave_unless_full)
    with f.if_(common.check_agreement(f, context, link, own)), f.loop(0, members) as seat:
        other = Room.HEADERS.get(room, seat)
        with f.if_(common.gives_data(other)):
            row = common.row_of(own, _position(f, room, members, seat), out)
            f.copy_bytes(row, Header.DATA.get(other), Header.BYTES.get(own))
    with f.if_(f.atomic_update("add", Room.LEFT.address(room), f.const(I64, 1)) == members - 1):
        with _locked(f, room):
            Room.LEFT.set(room, 0)
            f.atomic_store(seated, f.const(I64, 0), "release")
            f.atomic_store(rounds, this_round.get() + 1, "release")
        f.ret()
    _wait_briefly(f, lambda: f.atomic_load(rounds, I64, "acquire") != this_round.get())


def _position(f: Function, room: Val, members: Val, seat: Val) -> Val:
    """How many members come before this one: by device, and on one device by arrival."""
    order, before = Header.ORDER.get(Room.HEADERS.get(room, seat)), f.variable(I64, 0)
    with f.loop(0, members) as other:
        found = Header.ORDER.get(Room.HEADERS.get(room, other))
        is_before = (found < order) | ((found == order) & (other < seat))
        before.set(before.get() + f.cast(is_before, I64))
    return before.get()
