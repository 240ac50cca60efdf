"""Makes code say which lines it is working for, in a word that a sampling thread reads.

Fusion stays as it is. The time of a loop nest is shared among its lines by their ops' costs.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from anabranch.backends.llvm.emit.emitter import I64, Val
from anabranch.backends.llvm.lower.code import Code
from anabranch.backends.llvm.lower.expressions import Apply, Handle
from anabranch.backends.llvm.lower.schedules import Nest
from anabranch.backends.llvm.runtime.sampling import SYMBOL
from anabranch.ir.graph import Node


def mark(code: Code, costs: Mapping[str, int]) -> None:
    """From here on, time goes to these origins. With none, it is not the program's."""
    if code.unit.options.profiled:
        f, marks, total = code.f, code.unit.reporter.marks, sum(costs.values())
        shares = tuple((origin, cost / total) for origin, cost in costs.items())
        number = f.const(I64, marks.setdefault(shares, len(marks)))
        f.atomic_store(f.address(f.module.external_data(SYMBOL)), number, "monotonic")


def before_node(code: Code, nodes: Sequence[Node], at: int) -> None:
    if not at or nodes[at - 1].regions or nodes[at - 1].origin != nodes[at].origin:
        mark(code, {nodes[at].origin: 1})


def after_node(code: Code, nodes: Sequence[Node], at: int, outputs: Sequence[Handle]) -> None:
    """Storing a line's last scalar keeps LLVM and the CPU from finishing it under a later mark."""
    f, node = code.f, nodes[at]
    is_last = at + 1 == len(nodes) or nodes[at + 1].origin != node.origin
    for handle in outputs if code.unit.options.profiled else ():
        if isinstance(handle, Apply):
            handle.origin = handle.origin or node.origin
        elif isinstance(handle, Val) and is_last and handle.type.itemsize >= 4:
            sink = f.offset(f.address(f.module.external_data(SYMBOL)), 1, I64)
            f.atomic_store(sink, handle, "monotonic")


@contextmanager
def running(code: Code, nest: Nest) -> Iterator[None]:
    if code.unit.options.profiled:
        costs = Counter[str]()
        origins = {part: job.origin for job in reversed(nest.jobs) for part in job.source.walk()}
        for part, origin in origins.items():
            if isinstance(part, Apply):
                costs[part.origin or origin or code.origin] += max(part.cost, 1)
        costs.update(job.origin or code.origin for job in nest.jobs)
        mark(code, costs)
    yield
    mark(code, {code.origin: 1})
