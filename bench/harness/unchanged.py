"""Compiles programs that were written for NumPy, checks them against it, and times them."""

import copy
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from harness import ratios
from harness.timing import pin_to_one_core, reports, timed

HOPELESS = 3  # a peer this many times slower than the best is not run at the next size
TURNS = 2


@dataclass
class Program:
    function: Callable
    arguments: tuple
    peers: dict[str, Callable[[], Callable]] = field(default_factory=dict)


def flatten(value) -> list[np.ndarray]:
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in flatten(item)]
    return [] if value is None or callable(value) else [np.asarray(value)]


def difference(got, want) -> str:
    """Integers must be equal. Floats are compared in norm, since sums may be reordered."""
    got, want = flatten(got), flatten(want)
    if [a.shape for a in got] != [a.shape for a in want]:
        return f"shapes {[a.shape for a in got]}, expected {[a.shape for a in want]}"
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        if b.dtype.kind in "fc":
            finite = np.isfinite(b)
            tolerance = 1e-3 if np.finfo(b.dtype).bits < 64 else 1e-6
            error = np.linalg.norm((a[finite] - b[finite]).astype(complex))
            close = error <= tolerance * np.linalg.norm(b[finite].astype(complex)) + 1e-12
            if close and np.array_equal(a[~finite], b[~finite], equal_nan=True):
                continue
        elif np.array_equal(a, b):
            continue
        return f"value {index} differs"
    return ""


def call(function: Callable, arguments: tuple, on_jax: bool = False):
    """One call on fresh copies: its CPU seconds, its result, and the arguments afterwards."""
    arguments = copy.deepcopy(arguments)
    if on_jax:
        import jax

        arguments = [jax.device_put(a) if isinstance(a, np.ndarray) else a for a in arguments]
        jax.block_until_ready(arguments)
    wait = jax.block_until_ready if on_jax else lambda result: result
    return *timed(lambda: wait(function(*arguments))), arguments


def is_chaotic(program: Program, want) -> bool:
    """Whether NumPy fails the comparison with itself, once its inputs have moved by one ulp."""
    nudged = tuple(
        np.nextafter(x, np.inf) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x
        for x in program.arguments
    )
    return bool(difference(call(program.function, nudged)[1:], want))


def best(function: Callable, arguments: tuple, on_jax: bool = False) -> float:
    times = [call(function, arguments, on_jax)[0]]
    while len(times) < 9 and sum(times) < 0.5:
        times.append(call(function, arguments, on_jax)[0])
    return min(times)


def measure(load: Callable[[], Program], with_peers: bool, skipped: Collection[str], pipe) -> None:
    """Sends the row again after each step, so that a time-out keeps what was learnt."""
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(5000)
    sys.stdout = io.StringIO()  # Some programs print.
    if hasattr(os, "sched_setaffinity"):
        pin_to_one_core()
    import anabranch as ab

    program = load()
    seconds, *want = call(program.function, program.arguments)
    row = {"outcome": "failed", "why": "a crash or a time-out"}
    pipe.send(row)
    try:
        compiled = ab.function(program.function)
        first, *got = call(compiled, program.arguments)
    except Exception as error:
        pipe.send(row | {"outcome": "refused", "why": f"{type(error).__name__}: {error}"})
        return
    if (why := difference(got, want)) and not is_chaotic(program, want):
        pipe.send(row | {"outcome": "WRONG", "why": why})
        return
    least, outcome = best(compiled, program.arguments), "chaotic" if why else "right"
    row |= {"outcome": outcome, "why": why, "run": least, "compile": first - least}
    pipe.send(row)
    if not with_peers:
        return
    fast = ab.function(program.function, fastmath=True)
    if (why := difference(call(fast, program.arguments)[1:], want)) and outcome == "right":
        pipe.send(row | {"outcome": "WRONG", "why": f"with fastmath, {why}"})
        return
    seconds = best(program.function, program.arguments) if seconds < 0.5 else seconds
    row |= {"fastmath": best(fast, program.arguments), "peers": {"numpy": seconds}}
    pipe.send(row)
    versions = {"numpy": program.function}
    for name in (name for name in program.peers if name not in skipped):
        with suppress(Exception):  # The suite has no such version, or the peer refuses it.
            peer, on_jax = program.peers[name](), name.startswith("jax")
            first = call(peer, program.arguments, on_jax)[0]
            row["peers"][name], versions[name] = best(peer, program.arguments, on_jax), peer
            compiling = row.setdefault("peers compile", {})  # of each system's first version
            compiling.setdefault(name.partition("_")[0], first - row["peers"][name])
        pipe.send(row)
    # The machine's speed drifts, so we and the fastest peer then take turns.
    name = min(row["peers"], key=row["peers"].get)
    for _ in range(TURNS if row["run"] < 0.5 else 1):
        row["run"] = min(row["run"], best(compiled, program.arguments))
        again = best(versions[name], program.arguments, name.startswith("jax"))
        row["peers"][name] = min(row["peers"][name], again)
        pipe.send(row)


def run_apart(load: Callable[[], Program], skipped: Collection[str], options) -> dict:
    rows = reports(measure, (load, options.peers, skipped), options.timeout)
    return rows[-1] if rows else {"outcome": "skipped", "why": "it does not run on this NumPy"}


def hopeless(row: dict) -> list[str]:
    times = row.get("peers", {})
    return [peer for peer, seconds in times.items() if seconds > HOPELESS * min(times.values())]


def describe(row: dict) -> str:
    if "run" not in row:
        return " ".join(row["why"].split())[:200]
    ours = f"{row['run'] * 1e3:9.3f} ms, compiled in {row['compile']:5.2f} s"
    if "peers" not in row:
        return ours
    return f"{ours}, {ratios.of(row):5.2f} of {min(row['peers'], key=row['peers'].get)}"


def add_arguments(parser) -> None:
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", metavar="NAME", help="only these programs")
    add("--peers", action="store_true", help="also time the peers, and ourselves with fastmath")
    add("--timeout", type=float, default=120, help="seconds for one system on one program")
    add("--json", type=Path, help="write every measurement, in seconds, to this file")
    add("--chart", type=Path, help="with --peers, an SVG or PNG file to write")
    add("--share", type=float, default=1, help="fail unless this share is right")
    add("--mean", type=float, default=np.inf, help="fail above this mean ratio")
    add("--worst", type=float, default=np.inf, help="fail above this ratio")
    add("--compile", type=float, default=np.inf, help="fail above these seconds")


def compare(suites: dict[str, dict[str, Callable[[], Program]]], options) -> bool:
    """`suites` are the same programs at growing sizes. Returns whether any misses a limit."""
    tables: dict[str, dict[str, dict]] = {}
    skipped: dict[str, list[str]] = {}
    for title, programs in suites.items():
        if unknown := set(options.workloads or ()) - programs.keys():
            sys.exit(f"there is no program {min(unknown)}; choose from {', '.join(programs)}")
        rows = tables[title] = {}
        for name in options.workloads or programs:
            row = rows[name] = run_apart(programs[name], skipped.setdefault(name, []), options)
            skipped[name] += hopeless(row)
            print(f"{name:30}{row['outcome']:9}{describe(row)}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(tables, indent=1))
    ratios.print_summary(tables)
    if options.chart and options.peers:
        ratios.draw(tables, options.chart)
    return not all(holds(rows, options) for rows in tables.values())


def holds(rows: dict[str, dict], options) -> bool:
    outcomes = [row["outcome"] for row in rows.values() if row["outcome"] != "skipped"]
    shares = list(ratios.by_program(rows).values())
    return (
        bool(outcomes)
        and "WRONG" not in outcomes
        and outcomes.count("right") >= options.share * len(outcomes)
        and max(row.get("compile", 0) for row in rows.values()) <= options.compile
        and (not shares or (ratios.mean(shares) <= options.mean and max(shares) <= options.worst))
    )
