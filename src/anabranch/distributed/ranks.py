"""The processes that `mpiexec` started, and the notes by which they agree on what to run.

Data never passes through here: native code sends it. All messages go over COMM_WORLD with high
tags, since making a communicator would need the ranks that take no part.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import warnings
from collections.abc import Hashable
from functools import cache
from typing import Any

from anabranch.support.deadline import check_deadline
from anabranch.support.errors import ExecutionError

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_NOTE_TAG = 20_000
_EAGER_SECONDS, _LONGEST_PAUSE = 0.002, 0.005
_FAREWELL_SECONDS = 10  # bounded, since a rank may use MPI without ever using us


@cache
def world() -> World | None:
    """None in a process that runs alone, which then never loads MPI."""
    if "mpi4py.MPI" not in sys.modules and not any(v in os.environ for v in _LAUNCHER_VARIABLES):
        return None
    try:
        from mpi4py import MPI
    except ImportError:
        warnings.warn(
            "this process was started as an MPI rank, but mpi4py is missing, so it runs alone."
            ' Install "anabranch[mpi]".',
            stacklevel=2,
        )
        return None
    return World(MPI) if MPI.Is_initialized() and MPI.COMM_WORLD.size > 1 else None


def rank() -> int:
    """This process's number among those that `mpiexec` started, or 0."""
    found = world()
    return found.rank if found else 0


def size() -> int:
    """How many processes `mpiexec` started, or 1."""
    found = world()
    return found.size if found else 1


class World:
    def __init__(self, mpi: Any) -> None:
        if mpi.Query_thread() < mpi.THREAD_MULTIPLE:
            raise ExecutionError("devices are threads, so MPI must give MPI_THREAD_MULTIPLE")
        self.mpi, self._comm = mpi, mpi.COMM_WORLD
        self.rank: int = self._comm.rank
        self.size: int = self._comm.size
        self._lock = threading.Lock()
        self._notes: dict[Hashable, dict[Any, Any]] = {}
        self._sending: list[Any] = []
        self._next_tag = _NOTE_TAG + 1
        self._end_the_job_on_errors()
        atexit.register(self._leave)

    def _end_the_job_on_errors(self) -> None:
        """A rank that dies of an exception would otherwise wait for the others in MPI_Finalize."""
        from mpi4py.run import set_abort_status

        show = sys.excepthook

        def show_and_abort(kind: Any, error: BaseException, traceback: Any) -> None:
            show(kind, error, traceback)
            set_abort_status(error)
            atexit.unregister(self._leave)

        sys.excepthook = show_and_abort

    def _leave(self) -> None:
        """Takes in the last notes: one that reaches a rank inside MPI_Finalize makes that fail."""
        if not self.mpi.Is_finalized():
            self.post("leaving", self.rank, None)
            self.wait("leaving", self.size, _FAREWELL_SECONDS)

    def new_tags(self, count: int) -> int:
        """The first of `count` tags on which nothing has been sent to this rank."""
        with self._lock:
            first, self._next_tag = self._next_tag, self._next_tag + count
        if first + count > self._comm.Get_attr(self.mpi.TAG_UB):
            raise ExecutionError("MPI has no more tags. Use the same collective keys again.")
        return first

    def post(self, topic: Hashable, author: Any, note: Any) -> None:
        """Tells every rank, this one included."""
        with self._lock:
            self._notes.setdefault(topic, {})[author] = note
            self._sending = [request for request in self._sending if not request.Test()]
            for other in set(range(self.size)) - {self.rank}:
                self._sending.append(self._comm.isend((topic, author, note), other, _NOTE_TAG))

    def notes(self, topic: Hashable) -> dict[Any, Any]:
        """What has come so far, by author."""
        with self._lock:
            while message := self._comm.improbe(tag=_NOTE_TAG):
                about, author, note = message.recv()
                self._notes.setdefault(about, {})[author] = note
            return dict(self._notes.get(topic, {}))

    def wait(self, topic: Hashable, count: int, seconds: float) -> dict[Any, Any]:
        """At least `count` notes, or fewer once the time is up."""
        start = time.monotonic()
        while len(notes := self.notes(topic)) < count and time.monotonic() - start < seconds:
            check_deadline()
            if (waited := time.monotonic() - start) > _EAGER_SECONDS:
                time.sleep(min(waited / 20, _LONGEST_PAUSE))
        return notes

    def forget(self, topic: Hashable) -> None:
        with self._lock:
            self._notes.pop(topic, None)
