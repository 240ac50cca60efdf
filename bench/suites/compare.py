"""Times each program on each contestant, and checks that their results agree.

Each contestant has a process of its own. They take turns, and the best call counts. Compile time
is the first call minus the best one. The exit status is 1 if a contestant fails or disagrees.
"""

import json
import multiprocessing
import statistics
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

from harness.adapters import CONTESTANTS, Numba
from harness.timing import best_time_within, pin_to_one_core, timed
from harness.workloads import add_selection, catalogue, selected

ROUND_SECONDS = 0.05  # one contestant's turn
BUDGET_SECONDS = 2.0  # after two turns, a contestant that has spent this long gets no more


class Contestant:
    """Lives in a process of its own, so that flags, imports and crashes stay apart."""

    def start(self, name, options):
        self.clock = process_time if options.one_core else perf_counter
        imported, self.b = timed(CONTESTANTS[name], self.clock)
        first, _ = self.first_call(self.b.jit(lambda x: (x + 1,)), [np.zeros(4)])
        return {"import": imported, "first call": first, "call": self.turn()}

    def prepare(self, name, size):
        b, workload = self.b, catalogue()[name]
        b.set_bound(workload.bound and workload.bound(size))
        function = workload.numba_twin() if isinstance(b, Numba) else workload.jit(b)
        return self.first_call(function, workload.arguments(size))

    def first_call(self, function, inputs):
        arrays, wait = [self.b.to_device(x) for x in inputs], self.b.wait
        self.call = lambda: wait(function(*arrays))
        return timed(lambda: [np.array(x) for x in function(*arrays)], self.clock)

    def turn(self):
        return best_time_within(self.call, ROUND_SECONDS, self.clock)


def serve(pipe):
    contestant = Contestant()
    with suppress(EOFError):  # the runner has finished
        while True:
            method, args = pipe.recv()
            try:
                pipe.send((getattr(contestant, method)(*args), None))
            except Exception as error:
                pipe.send((None, f"{type(error).__name__}: {error}"))


class Failed(Exception):
    pass


class Worker:
    """The runner's handle on a Contestant. It is started again after a crash or a timeout."""

    def __init__(self, name, options):
        self.name, self.options = name, options
        self.overheads = self.spawn()

    def spawn(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        return self.ask("start", self.name, self.options)

    def ask(self, method, *args):
        if not self.process.is_alive():
            self.spawn()
        self.pipe.send((method, args))
        try:
            if not self.pipe.poll(self.options.timeout):
                raise TimeoutError
            answer, error = self.pipe.recv()
        except (EOFError, TimeoutError) as lost:
            self.process.kill()
            self.process.join()
            error = "crashed" if isinstance(lost, EOFError) else "timed out"
        if error:
            raise Failed(error)
        return answer


def agree(results, expected, tol):
    def close(x, y):
        if x.shape != y.shape or x.dtype != y.dtype:
            return False
        return np.abs(x - y).max() <= (tol * np.abs(y).max() if y.dtype.kind == "f" else 0)

    return len(results) == len(expected) and all(map(close, results, expected))


def measure(name, tol, workers, options):
    """One workload's record for every contestant. The first one to finish is the reference."""
    records, expected = {}, None
    for turn in range(options.rounds + 1):
        for worker in workers:
            record = records.setdefault(worker.name, {"rounds": []})
            try:
                if turn == 0:
                    record["first"], results = worker.ask("prepare", name, options.size)
                    expected = expected or results
                    if not agree(results, expected, tol):
                        raise Failed("wrong result")
                elif "error" not in record and (
                    turn <= 2 or sum(record["rounds"]) < BUDGET_SECONDS
                ):
                    record["rounds"].append(worker.ask("turn"))
            except Failed as failure:
                record["error"] = str(failure)
                print(f"{name} on {worker.name}: {str(failure)[:300]}", file=sys.stderr)
    for record in records.values():
        if "error" not in record:
            record["run"] = min(record["rounds"])
            record["compile"] = max(0.0, record["first"] - record["run"])
            record["noise"] = statistics.median(record["rounds"]) / record["run"] - 1
    return records


def print_table(title, rows):
    """Prints {row: {column: seconds or None}} as Markdown, in milliseconds."""

    def cell(seconds):
        return "failed" if seconds is None else f"{float(f'{1000 * seconds:.3g}'):g}"

    columns = list(next(iter(rows.values())))
    lines = [[title, *columns], ["---"] + ["---:"] * len(columns)]
    lines += [[name, *map(cell, row.values())] for name, row in rows.items()]
    print("".join(f"\n| {' | '.join(line)} |" for line in lines))


def add_arguments(parser):
    add_selection(parser)
    add = parser.add_argument
    add("-c", "--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    add("--size", type=float, default=1.0, help="factor that scales the work (default: 1)")
    add("--rounds", type=int, default=7, help="turns for each contestant (default: 7)")
    add("--one-core", action="store_true", help="run on one core and count CPU time (Linux only)")
    add("--timeout", type=float, default=120, help="seconds for one call (default: 120)")
    add("--json", type=Path, help="write every measurement, in seconds, to this file")


def run(options):
    workloads = {name: catalogue()[name] for name in selected(options)}
    if options.one_core:
        pin_to_one_core()
    workers = []
    for name in options.contestants:
        try:
            workers.append(Worker(name, options))
        except Failed as failure:
            if not str(failure).startswith("ModuleNotFoundError"):
                raise
            print(f"skipping {name}: {failure}", file=sys.stderr)
    if not workers:
        sys.exit("none of the contestants is installed")
    if len(workers) == 1:
        print("only one contestant: its results are not checked", file=sys.stderr)

    results = {name: measure(name, w.tol, workers, options) for name, w in workloads.items()}
    overheads = {worker.name: worker.overheads for worker in workers}
    for key in "run", "compile":
        rows = {name: {c: r.get(key) for c, r in row.items()} for name, row in results.items()}
        print_table(f"{key}, ms", rows)
    print_table("overhead, ms", overheads)
    if options.json:
        report = {"size": options.size, "one_core": options.one_core, "overheads": overheads}
        options.json.write_text(json.dumps(report | {"results": results}, indent=1) + "\n")
    return any("error" in record for row in results.values() for record in row.values())
