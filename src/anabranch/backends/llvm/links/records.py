"""The records that links keep in memory. Words that different threads write lie a line apart."""

from enum import IntEnum

from anabranch.backends.llvm.emit.emitter import PTR
from anabranch.backends.llvm.runtime.layout import Field


class Event(IntEnum):
    """What native code tells a link's owner, which raises the error for all but JOIN."""

    JOIN = 0
    TIMEOUT = 1
    DISAGREEMENT = 2
    MPI_ERROR = 3
    TOO_LARGE = 4


class Link:
    """A channel, or one member's way into a collective."""

    RESERVE, COMMIT, PEEK, RELEASE, EXCHANGE = (Field(word, PTR) for word in range(5))
    OWNER = Field(5)  # a Python callable that takes an Event
    TIMEOUT = Field(6)  # in nanoseconds, or 0 for none
    COUNT = Field(7)  # of a channel's slots, or of a collective's members
    ROOM = Field(8, PTR)
    ORDER = Field(9)  # members are sorted by this
    PEER, TAG = Field(10), Field(11)
    # From mpi4py, since MPI's libraries differ in the types and the values of their handles.
    MPI_ISEND, MPI_ISSEND, MPI_IRECV, MPI_TEST = (Field(word, PTR) for word in range(12, 16))
    MPI_COMM, MPI_BYTE = Field(16), Field(17)
    SENT, SEEN_TAKEN = Field(32), Field(33)
    TAKEN = Field(48)
    WORDS = 64  # a channel's slots follow


class Entry:
    """One slot of a ring buffer. A short message shares a cache line with its stamp."""

    STAMP, BYTES, SHORT = Field(0), Field(1), Field(2)
    SHORT_BYTES = 80
    BUFFER, CAPACITY = Field(12, PTR), Field(13)
    REQUESTS = Field(14)
    WORDS = 16


class Header:
    """What a member brings to a collective. Its sizes follow."""

    ROLE, DTYPE, RANK, BYTES, ORDER = map(Field, range(5))
    DATA, SIZES = Field(5, PTR), Field(6)
    # Between ranks, data up to this long follows the sizes. Longer data is never on the stack.
    SHORT_BYTES = 4096
    MOST_BYTES = 8 * (6 + 64) + SHORT_BYTES


class Room:
    """Where a collective meets. All of a process's threads share one; ranks have one a member."""

    LOCK, SEATED, LEFT, ROUND = map(Field, range(4))
    IS_JOINED, MEMBER = Field(4), Field(5)
    HEADERS = Field(8, PTR)  # one for each member. Between ranks, their `Peer`s follow.


class Peer:
    RANK, TAG, REQUESTS = Field(0), Field(1), Field(2)
    WORDS = 4
