"""Moving elements between memory and lanes, and between the lanes of several vectors.

Shuffles stay inside 128-bit groups for as long as they can, as those are the quick ones.
"""

from collections.abc import Sequence

from anabranch.backends.llvm.emit.emitter import I32, I64, PTR, Function, Index, Type, Val, known


def power_of_two_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def lanes_for(full: int, count: Index | None) -> int:
    """The narrowest vector, of at most `full` lanes, that holds `count` elements."""
    number = None if count is None else known(count)
    return full if number is None else min(full, power_of_two_above(number))


def group_lanes(type: Type) -> int:
    return min(type.lanes, 16 // type.itemsize)


def prefetch(f: Function, pointer: Val) -> None:
    """Asks for a line of data in L2. Any address is harmless."""
    flags = (f.const(I32, flag) for flag in (0, 2, 1))
    f.void_intrinsic("prefetch", pointer, *flags, overloads=(PTR,))


def load_strided(f: Function, pointer: Val, type: Type, stride: Index, count: Index) -> Val:
    """Up to `count` elements that lie `stride` apart, with zeros in the other lanes."""
    mask = f.first_lanes(count, type.lanes)
    if known(stride) == 1:
        return f.load(pointer, type, mask=mask)
    return f.gather(pointer, type, f.iota(I64.vector(type.lanes)) * stride, mask=mask)


def load_few(f: Function, pointer: Val, type: Type, stride: Index) -> Val:
    """Like `load_strided`, by plain loads, which LLVM can see through in a stack slot."""
    if known(stride) == 1:
        return f.load(pointer, type)
    vector = f.const(type, 0)
    for lane in range(type.lanes):
        vector = f.insert(vector, lane, f.load(pointer, type.element, lane * stride))
    return vector


def write_few(f: Function, pointer: Val, x: Val, stride: Index, accumulate: bool) -> None:
    if accumulate:
        x = x + load_few(f, pointer, x.type, stride)
    if known(stride) == 1:
        f.store(pointer, x)
    else:
        for lane in range(x.type.lanes):
            f.store(pointer, f.extract(x, lane), lane * stride)


def sum_each(f: Function, vectors: Sequence[Val]) -> Val:
    """The vector whose lane i is the sum of `vectors[i]`, whose lanes are a power of two."""
    lanes, group = vectors[0].type.lanes, group_lanes(vectors[0].type)
    # Each step adds neighbouring partial sums of two vectors. `owners` follows whose they are.
    state = [(vector, [row] * lanes) for row, vector in enumerate(vectors)]
    inside = [
        source + start + lane
        for start in range(0, lanes, group)
        for source in (0, lanes)
        for lane in range(0, group, 2)
    ]
    across = [start + lane for start in range(0, 2 * lanes, 2 * group) for lane in range(group)]
    steps = [(inside, 1)] * (group.bit_length() - 1)
    steps += [(across, group)] * ((lanes // group).bit_length() - 1)
    for picks, distance in steps:
        pairs = zip(state[::2], [*state[1::2], state[-1]], strict=False)
        partners = [pick + distance for pick in picks]
        state = [
            (f.shuffle(a, picks, b) + f.shuffle(a, partners, b), [(rows + more)[i] for i in picks])
            for (a, rows), (b, more) in pairs
        ]
    owners = [row for _, rows in state for row in rows]
    joined = concatenate(f, [vector for vector, _ in state])
    return f.shuffle(joined, [owners.index(row) for row in range(len(vectors))])


def concatenate(f: Function, vectors: Sequence[Val]) -> Val:
    """Joins vectors of one type, repeating the last until their number is a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [f.shuffle(a, range(2 * a.type.lanes), b) for a, b in pairs]
    return vectors[0]


def transpose_groups(f: Function, vectors: Sequence[Val]) -> Sequence[Val]:
    """Transposes each square that one 128-bit group of every vector makes."""
    lanes, half = vectors[0].type.lanes, len(vectors) // 2
    lower = [
        source + start + lane
        for start in range(0, lanes, 2 * half)
        for lane in range(half)
        for source in (0, lanes)
    ]
    for _ in range(half.bit_length()):
        vectors = [
            f.shuffle(a, [pick + shift for pick in lower], b)
            for a, b in zip(vectors[:half], vectors[half:], strict=True)
            for shift in (0, half)
        ]
    return vectors
