"""A list is one block: a few fields, `capacity` slots, and a written flag for each slot.

Elements at or past the capacity are unwritten, so a list that was never written has no slots and
suits every element type. No flag is set at or past the length.
"""

from anabranch.backends.llvm.emit.emitter import BOOL, I8, I64, PTR, Function, Index, Val
from anabranch.backends.llvm.runtime import heap, reporting
from anabranch.backends.llvm.runtime.layout import Block, Field, call_c, routine

LENGTH, CAPACITY, SLOT_BYTES, FLAGS = Field(8), Field(9), Field(10), Field(11, PTR)
_FIELD_BYTES = 64
# An outgrown list this large goes back to the system. A smaller one serves the next call.
_RETURNED_BYTES = 1 << 25


def slot(items: Val, index: Index, slot_bytes: Index) -> Val:
    return items.function.offset(items, Block.BYTES + _FIELD_BYTES + index * slot_bytes, I8)


def flag(items: Val, index: Index) -> Val:
    return items.function.offset(FLAGS.get(items), index, I8)


@routine(PTR, PTR, I64, I64)
def new_list(f: Function, context: Val, capacity: Val, slot_bytes: Val) -> Val:
    """An empty list, or null if memory has run out."""
    with f.if_(capacity > heap.LARGEST_BYTES // (slot_bytes + 1), likely=False):
        f.ret(0)
    items = heap.allocate(context, _FIELD_BYTES + capacity * (slot_bytes + 1))
    with f.if_(items != 0):
        LENGTH.set(items, 0)
        CAPACITY.set(items, capacity)
        SLOT_BYTES.set(items, slot_bytes)
        FLAGS.set(items, slot(items, capacity, slot_bytes))
        f.zero_bytes(FLAGS.get(items), capacity)
    return items


@routine(None, PTR, PTR, I64, I64)
def erase(f: Function, context: Val, items: Val, start: Val, stop: Val) -> None:
    """Makes the elements from `start`, which is not negative, to `stop` unwritten."""
    stop = f.minimum(stop, f.minimum(LENGTH.get(items), CAPACITY.get(items)))
    holds = Block.HOLDS_REFERENCES.get(items) != 0
    with f.loop(start, stop) as index:
        with f.if_(holds & f.load(flag(items, index), BOOL)):
            heap.release(context, f.load(slot(items, index, SLOT_BYTES.get(items)), PTR))
        f.store(flag(items, index), f.const(BOOL, False))


@routine(PTR, PTR, PTR, I64, I64, I64)
def writable_copy(
    f: Function, context: Val, items: Val, last: Val, slot_bytes: Val, holds: Val
) -> Val:
    """Trades a reference to `items` for an unshared list with a slot at `last`.

    Gives null if memory has run out, or the call must stop.
    """
    old, length = CAPACITY.get(items), LENGTH.get(items)
    wanted = f.maximum(f.minimum(last, heap.LARGEST_BYTES) + 1, f.maximum(2 * old, 4))
    copy = new_list(context, f.select(last < old, old, wanted), slot_bytes)
    with f.if_(copy == 0):
        f.ret(0)
    used = f.minimum(length, old)
    LENGTH.set(copy, length)
    Block.HOLDS_REFERENCES.set(copy, holds)
    with f.if_(
        reporting.copy_bytes(context, slot(copy, 0, 0), slot(items, 0, 0), used * slot_bytes)
    ):
        f.ret(0)
    f.copy_bytes(FLAGS.get(copy), FLAGS.get(items), used)
    with f.if_(heap.is_unshared(items) & (Block.CAPACITY.get(items) >= _RETURNED_BYTES)):
        call_c(f, "free", None, heap.disown(context, items))
        f.ret(copy)
    with f.if_(holds != 0), f.loop(0, used) as index, f.if_(f.load(flag(copy, index), BOOL)):
        heap.retain(f.load(slot(copy, index, slot_bytes), PTR))
    heap.release(context, items)
    return copy
