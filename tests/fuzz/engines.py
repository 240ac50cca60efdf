"""Compares the engines on random programs, and shrinks any on which they differ."""

import argparse
import math
import os
import sys
import time
import traceback
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.update(ANABRANCH_CACHE_DIR="", ANABRANCH_VERIFY="1", OPENBLAS_NUM_THREADS="1")

from fuzz.comparing import mismatch, shrink
from fuzz.nests import Nest, disagreement
from fuzz.programs import Generator
from fuzz.workers import reports

_HANG_SECONDS = 900


def judge(seed):
    """None, or what is wrong and the shrunk program."""
    generator = Generator(seed)
    if not (fault := mismatch(generator)):
        return None
    fault = shrink(generator, fault)
    types = {name: f"{x.dtype}{list(x.shape)}" for name, x in generator.inputs.items()}
    cause = "".join(traceback.format_exception(fault.__cause__ or fault, limit=-8))
    setting = f"on {types}, with the sizes {sorted(generator.unknown)} unknown"
    return fault.what, f"{cause}{setting}:\n{generator.source()}"


def lost(kind, seed):
    return "a crash or a hang", kind(seed).source()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=sys.maxsize // 2, help="how many programs")
    parser.add_argument("--seconds", type=float, default=math.inf, help="when to stop")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--keep-going", action="store_true", help="go on past a failure")
    parser.add_argument(
        "--nests", action="store_true", help="check gradients of loop nests instead"
    )
    options = parser.parse_args()
    check, kind = (disagreement, Nest) if options.nests else (judge, Generator)
    end, passed, failures = time.monotonic() + options.seconds, 0, {}

    def seeds():
        for seed in range(options.first, options.first + options.count):
            if time.monotonic() > end or (failures and not options.keep_going):
                return
            yield seed

    try:
        found = reports(check, seeds(), options.jobs, _HANG_SECONDS, partial(lost, kind))
        for seed, report in found:
            if report:
                failures[seed] = report[0]
                print(f"\nseed {seed} fails: {report[0]}\n{report[1]}", flush=True)
            else:
                passed += 1
            print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        print("\ninterrupted")
    print(f"{passed} programs agree, {len(failures)} fail")
    for seed, what in sorted(failures.items()):
        print(f"  seed {seed}: {what}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
