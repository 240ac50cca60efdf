"""Making and growing lists.

Elements at or past the capacity are unwritten, so a list that was never written has no slots and
suits every element type. No flag is set at or past the length.
"""

from anabranch.backends.llvm.emit.emitter import BOOL, I64, PTR, Function, Val
from anabranch.backends.llvm.runtime import heap, reporting
from anabranch.backends.llvm.runtime.layout import Block, List, routine

# An outgrown list this large goes back to the system. A smaller one serves the next call.
_RETURNED_BYTES = 1 << 25


@routine(PTR, PTR, I64, I64)
def new_list(f: Function, context: Val, capacity: Val, slot_bytes: Val) -> Val:
    """An empty list, or null if memory has run out."""
    with f.if_(capacity > heap.LARGEST_BYTES // (slot_bytes + 1), likely=False):
        f.ret(0)
    items = heap.allocate(context, List.BYTES + capacity * (slot_bytes + 1))
    with f.if_(items != 0):
        List.LENGTH.set(items, 0)
        List.CAPACITY.set(items, capacity)
        List.SLOT_BYTES.set(items, slot_bytes)
        List.FLAGS.set(items, List.slot(items, capacity, slot_bytes))
        f.zero_bytes(List.FLAGS.get(items), capacity)
    return items


@routine(PTR, PTR, PTR, I64, I64, I64)
def writable_copy(
    f: Function, context: Val, items: Val, last: Val, slot_bytes: Val, holds: Val
) -> Val:
    """Trades a reference to `items` for an unshared list with a slot at `last`.

    Gives null if memory has run out, or the call must stop.
    """
    old, length = List.CAPACITY.get(items), List.LENGTH.get(items)
    wanted = f.maximum(f.minimum(last, heap.LARGEST_BYTES) + 1, f.maximum(2 * old, 4))
    copy = new_list(context, f.select(last < old, old, wanted), slot_bytes)
    with f.if_(copy == 0):
        f.ret(0)
    used = f.minimum(length, old)
    List.LENGTH.set(copy, length)
    Block.HOLDS_REFERENCES.set(copy, holds)
    to, source = List.slot(copy, 0, 0), List.slot(items, 0, 0)
    with f.if_(reporting.copy_bytes(context, to, source, used * slot_bytes)):
        f.ret(0)
    f.copy_bytes(List.FLAGS.get(copy), List.FLAGS.get(items), used)
    with f.if_(heap.is_unshared(items) & (Block.CAPACITY.get(items) >= _RETURNED_BYTES)):
        heap.free(heap.disown(context, items))
        f.ret(copy)
    with f.if_(holds != 0), f.loop(0, used) as index, f.if_(f.load(List.flag(copy, index), BOOL)):
        heap.retain(f.load(List.slot(copy, index, slot_bytes), PTR))
    heap.release(context, items)
    return copy
