"""Reference-counted blocks, recycled within a call.

A released block goes on its context's free list for its size class, so a loop that repeats its
sizes stops calling malloc after a trip or two. Every block is also on a ring, which is how a
failed call frees everything without unwinding.
"""

from anabranch.backends.llvm.emit.emitter import BOOL, I8, I64, PTR, Function, Index, Val
from anabranch.backends.llvm.runtime import system
from anabranch.backends.llvm.runtime.layout import Block, Context, List, call_c, routine

LARGEST_BYTES = 2**60
# A borrowed array's owner. No run of releases brings this count to 1.
_IMMORTAL = 2**62
_DONATED_CLASS = 1  # below that of any size
_LARGER_CLASSES = 4  # so a block is under 2.5 times the size that was asked for


def _size_class(size: Index) -> Index:
    """Four classes for each power of two, from 64 bytes up."""
    if isinstance(size, int):
        last = max(size, 64) - 1
        shift = last.bit_length() - 3
        return 4 * shift + (last >> shift)
    f = size.function
    last = f.maximum(size, 64) - 1
    bits = 61 - f.intrinsic("ctlz", last, f.const(BOOL, True))
    return 4 * bits + (last >> bits)


def free(allocation: Val) -> None:
    f = allocation.function
    call_c(f, f.module.target.hooks.free, None, allocation)


def contents(block: Val) -> Val:
    return block.function.offset(block, Block.BYTES, I8)


def retain(block: Val) -> None:
    Block.REFERENCES.set(block, Block.REFERENCES.get(block) + 1)


def is_unshared(block: Val) -> Val:
    return Block.REFERENCES.get(block) == 1


def make_donated(block: Val, parameter: int) -> None:
    """Fills in the header of an argument's buffer. Once released, nothing allocates it again."""
    Block.REFERENCES.set(block, 1)
    Block.SIZE_CLASS.set(block, _DONATED_CLASS)
    Block.HOLDS_REFERENCES.set(block, 0)
    Block.CAPACITY.set(block, ~parameter)


def is_donated(block: Val, by: int | None = None) -> Val:
    """Whether it is the buffer of the parameter `by`, or of any."""
    return Block.CAPACITY.get(block) < 0 if by is None else Block.CAPACITY.get(block) == ~by


def allocate(context: Val, size: Index) -> Val:
    """A block of at least `size` bytes, with one reference, or null if memory has run out."""
    return allocate_of_class(context, _size_class(size))


@routine(PTR, PTR, I64)
def allocate_from_system(f: Function, context: Val, size: Val) -> Val:
    allocation = call_c(f, "malloc", PTR, size)
    with f.if_(allocation != 0):
        system.ask_for_huge_pages(allocation, size)
    return allocation


def _count_bytes(operation: str, context: Val, size: Val) -> None:
    f, root = context.function, Context.ROOT.get(context)
    if f.module.target.threads > 1:
        f.atomic_update(operation, Context.HEAP_BYTES.address(root), size)
    else:
        total = Context.HEAP_BYTES.get(root)
        Context.HEAP_BYTES.set(root, total + size if operation == "add" else total - size)


@routine(PTR, PTR, I64)
def allocate_of_class(f: Function, context: Val, number: Val) -> Val:
    def reuse(number: Val) -> None:
        block = Context.FREE.get(context, number)
        with f.if_(block != 0, likely=True):
            Context.FREE.set(context, Block.NEXT_FREE.get(block), number)
            Block.REFERENCES.set(block, 1)
            f.ret(block)

    reuse(number)
    # Arrays that shrink from trip to trip would otherwise leave blocks behind in every class.
    end = f.minimum(number + 1 + _LARGER_CLASSES, Context.SIZE_CLASSES)
    with f.loop(number + 1, end) as larger:
        reuse(larger)
    capacity = ((number & 3) + 5) << ((number >> 2) - 1)
    alignment, most_stagger = system.placement(capacity, Block.BYTES)
    room = alignment + most_stagger + Block.BYTES + capacity
    allocation = call_c(f, f.module.target.hooks.allocate, PTR, context, room)
    with f.if_(allocation == 0):
        f.ret(0)
    address = f.cast(allocation, I64)
    block = f.offset(allocation, (-address & (alignment - 1)) + (address >> 9 & most_stagger), I8)
    for field, value in (
        (Block.REFERENCES, 1),
        (Block.SIZE_CLASS, number),
        (Block.HOLDS_REFERENCES, 0),
        (Block.ALLOCATION, allocation),
        (Block.CAPACITY, capacity),
    ):
        field.set(block, value)
    adopt(context, block)
    return block


def adopt(context: Val, block: Val) -> None:
    """Puts a block on the ring."""
    following = Block.NEXT.get(context)
    Block.NEXT.set(block, following)
    Block.PREVIOUS.set(block, context)
    Block.PREVIOUS.set(following, block)
    Block.NEXT.set(context, block)
    _count_bytes("add", context, Block.CAPACITY.get(block))


@routine(None, PTR, PTR)
def release(f: Function, context: Val, block: Val) -> None:
    """Lists wait on a worklist, since recursion would leave a GPU's stack without a bound."""
    waiting = f.variable(PTR, 0)

    def recycle(block: Val) -> None:
        number = Block.SIZE_CLASS.get(block)
        Block.NEXT_FREE.set(block, Context.FREE.get(context, number))
        Context.FREE.set(context, block, number)

    def drop(block: Val) -> None:
        left = Block.REFERENCES.get(block) - 1
        Block.REFERENCES.set(block, left)
        with f.if_(left == 0):
            with f.if_(Block.HOLDS_REFERENCES.get(block) != 0, likely=False):
                Block.NEXT_FREE.set(block, waiting.get())
                waiting.set(block)
            with f.else_():
                recycle(block)

    drop(block)
    with f.while_() as loop:
        items = waiting.get()
        loop.leave_if(items == 0, likely=True)
        waiting.set(Block.NEXT_FREE.get(items))
        used = f.minimum(List.LENGTH.get(items), List.CAPACITY.get(items))
        with f.loop(0, used) as index, f.if_(f.load(List.flag(items, index), BOOL)):
            drop(f.load(List.slot(items, index, List.SLOT_BYTES.get(items)), PTR))
        Block.HOLDS_REFERENCES.set(items, 0)
        recycle(items)


@routine(None, PTR, PTR, I64, I64)
def erase(f: Function, context: Val, items: Val, start: Val, stop: Val) -> None:
    """Makes a list's elements from `start`, which is not negative, to `stop` unwritten."""
    stop = f.minimum(stop, f.minimum(List.LENGTH.get(items), List.CAPACITY.get(items)))
    holds = Block.HOLDS_REFERENCES.get(items) != 0
    with f.loop(start, stop) as index:
        with f.if_(holds & f.load(List.flag(items, index), BOOL)):
            release(context, f.load(List.slot(items, index, List.SLOT_BYTES.get(items)), PTR))
        f.store(List.flag(items, index), f.const(BOOL, False))


@routine(PTR, PTR, PTR)
def disown(f: Function, context: Val, block: Val) -> Val:
    """Takes a block off the ring, and gives the pointer that is now the caller's to free."""
    before, after = Block.PREVIOUS.get(block), Block.NEXT.get(block)
    Block.NEXT.set(before, after)
    Block.PREVIOUS.set(after, before)
    _count_bytes("sub", context, Block.CAPACITY.get(block))
    return Block.ALLOCATION.get(block)


def worker_context(root: Val, worker: Index) -> Val:
    return root.function.offset(root, worker * Context.BYTES, I8)


def start_context(context: Val, root: Val) -> None:
    """Makes zeroed memory a context with an empty heap."""
    Block.REFERENCES.set(context, _IMMORTAL)
    Block.NEXT.set(context, context)
    Block.PREVIOUS.set(context, context)
    Context.ROOT.set(context, root)


@routine(PTR, I64)
def open_contexts(f: Function, threads: Val) -> Val:
    root = call_c(f, "calloc", PTR, threads, Context.BYTES)
    with f.if_(root != 0):
        Context.THREADS.set(root, threads)
        with f.loop(0, threads) as worker:
            start_context(worker_context(root, worker), root)
    return root


@routine(None, PTR)
def close_contexts(f: Function, root: Val) -> None:
    with f.loop(0, Context.THREADS.get(root)) as worker:
        context = worker_context(root, worker)
        with f.while_() as loop:
            block = Block.NEXT.get(context)
            loop.leave_if(block == context)
            free(disown(context, block))
    call_c(f, "free", None, root)
