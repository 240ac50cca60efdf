"""What the transports share: waiting, the slots of a channel, and checking that members agree."""

from collections.abc import Callable

from anabranch.backends.llvm.emit.emitter import BOOL, I64, PTR, Function, Val
from anabranch.backends.llvm.links.records import Entry, Event, Header, Link, Room
from anabranch.backends.llvm.runtime import reporting, system
from anabranch.backends.llvm.runtime.layout import call_c
from anabranch.backends.llvm.runtime.pool import pause
from anabranch.primitives.communication import RECEIVE, ROLES, SEND

# A partner on another core answers within the spins. One that shares ours needs the yields.
_SPINS, _YIELDS = 128, 4096
_LONGEST_SLEEP_MICROSECONDS = 1000
_SEND, _RECEIVE = ROLES.index(SEND), ROLES.index(RECEIVE)


def tell_owner(context: Val, link: Val, event: Event) -> None:
    reporting.fail(context, reporting.CALLBACK_SITE, Link.OWNER.get(link), int(event), 0)


def relax(f: Function, turn: Val) -> None:
    """Lets others run. A sleep is a small part of the wait so far, so nobody need wake us."""
    with f.if_(turn < _SPINS):
        pause(f)
    with f.else_():
        with f.if_(turn < _YIELDS):
            system.yield_thread(f)
        with f.else_():
            system.sleep(f.minimum(turn - _YIELDS + 1, _LONGEST_SLEEP_MICROSECONDS))


def _must_stop(f: Function, context: Val, link: Val, start: Val) -> None:
    now, timeout = system.nanoseconds(f), Link.TIMEOUT.get(link)
    with f.if_(f.load(start, I64) == 0):
        f.store(start, now)
    with f.if_((timeout != 0) & (now - f.load(start, I64) > timeout)):
        tell_owner(context, link, Event.TIMEOUT)
    f.ret(reporting.poll(context))


def wait(
    f: Function, context: Val, link: Val, ready: Callable[[], Val], give_up: Callable[[], None]
) -> None:
    """Waits until `ready()`. After a timeout, Ctrl-C or a failure elsewhere it runs `give_up`."""
    must_stop = f.module.helper("must stop", BOOL, [PTR, PTR, PTR], _must_stop)
    turn, start = f.variable(I64, 0), f.variable(I64, 0)
    with f.while_() as waiting:
        waiting.leave_if(ready())
        f.call(f.module.helper("relax", None, [I64], relax), turn.get())
        turn.set(turn.get() + 1)
        with f.if_(turn.get() > _SPINS), f.if_(f.call(must_stop, context, link, start.pointer)):
            give_up()


def slot_of(link: Val, number: Val) -> Val:
    return link.function.offset(link, Link.WORDS + number % Link.COUNT.get(link) * Entry.WORDS, I64)


def is_short(slot: Val) -> Val:
    return Entry.BYTES.get(slot) <= Entry.SHORT_BYTES


def message_in(slot: Val) -> Val:
    return slot.function.select(is_short(slot), Entry.SHORT.address(slot), Entry.BUFFER.get(slot))


def make_room(f: Function, context: Val, slot: Val, size: Val) -> None:
    """Readies a slot for `size` bytes, or returns null from the function."""
    Entry.BYTES.set(slot, size)
    with f.if_(size > Entry.SHORT_BYTES), f.if_(size > Entry.CAPACITY.get(slot), likely=False):
        call_c(f, "free", None, Entry.BUFFER.get(slot))
        buffer = call_c(f, "malloc", PTR, size)
        Entry.BUFFER.set(slot, buffer)
        Entry.CAPACITY.set(slot, f.select(buffer == 0, 0, size))
        with f.if_(buffer == 0):
            reporting.fail(context, reporting.OUT_OF_MEMORY_SITE, 0, 0, 0)
            f.ret(0)


def gives_data(header: Val) -> Val:
    return Header.ROLE.get(header) != _RECEIVE


def is_broadcast(header: Val) -> Val:
    return (Header.ROLE.get(header) == _SEND) | ~gives_data(header)


def row_of(header: Val, position: Val, out: Val) -> Val:
    f = out.function
    return f.offset(out, f.select(is_broadcast(header), 0, position) * Header.BYTES.get(header))


def check_agreement(f: Function, context: Val, link: Val, own: Val) -> Val:
    """Whether all bring the same op, dtype and shape, and a broadcast has one sender."""
    agree, senders = f.variable(BOOL, True), f.variable(I64, 0)
    with f.loop(0, Link.COUNT.get(link)) as member:
        other = Room.HEADERS.get(Link.ROOM.get(link), member)
        role = Header.ROLE.get(other)
        senders.set(senders.get() + f.cast(role == _SEND, I64))
        same = (role == Header.ROLE.get(own)) | (is_broadcast(own) & is_broadcast(other))
        for field in Header.DTYPE, Header.RANK:
            same = same & (field.get(own) == field.get(other))
        agree.set(agree.get() & same)
        with f.if_(same), f.loop(0, Header.RANK.get(own)) as axis:
            agree.set(agree.get() & (Header.SIZES.get(own, axis) == Header.SIZES.get(other, axis)))
    holds = agree.get() & (~is_broadcast(own) | (senders.get() == 1))
    with f.if_(~holds, likely=False):
        tell_owner(context, link, Event.DISAGREEMENT)
    return holds
