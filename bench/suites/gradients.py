"""What a gradient costs: against its forward run, as its loop gets longer, and with a checkpoint.

Each measurement has a process of its own, on one thread, and times are of CPU. The ratios use the
best of 30 calls. The long loops are timed on their first call after compiling, so that both lengths
pay for fresh pages: malloc keeps a small tape's pages for the next call, and not a large one's.
Memory is how far that call raises the process's peak resident size. The exit status is 1 if a
figure misses its limit.
"""

import resource
import sys
from functools import partial

import numpy as np

import anabranch as ab
from harness.adapters import Anabranch
from harness.timing import call_times, in_new_process
from harness.workloads import catalogue

MOST_TIMES_FORWARD = 4
MOST_GROWTH = 20  # for 10 times the trips: twice what is linear, a fifth of what is quadratic
MOST_CHECKPOINT_MB = 200


def peak_mb():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def forward_and_gradient(name):
    """The two times, on the inputs of the gradient's workload."""
    forward, gradient = catalogue()[name], catalogue()[name + "_grad"]
    args = gradient.arguments(1)
    programs = [each.jit(Anabranch()) for each in (forward, gradient)]
    return [min(call_times(partial(program, *args), 30)) for program in programs]


def repeat(trips, step, x):
    """A while loop whose length reverse mode cannot know beforehand."""
    return ab.while_loop(lambda i, x: i < trips, lambda i, x: (i + 1, step(i, x)), (0, x))[1]


def whole_array(x, trips):
    return ab.sum(repeat(trips, lambda i, x: x + 1e-6 * ab.tanh(x), x))


def one_element(x, trips):
    size = x.shape[0]

    def step(i, x):
        return x.at[i % size].set(ab.sin(x[i % size]) * x[(i + 1) % size] + 0.5)

    return ab.sum(repeat(trips, step, x))


def one_element_in_a_branch(x, trips):
    size = x.shape[0]

    def step(i, x):
        at = i % size
        return ab.cond(x[at] > 0.3, lambda: x.at[at].add(-x[at] * x[at - 1] / 9), lambda: x)

    return ab.sum(repeat(trips, step, x))


def one_element_from_all(x, trips):
    return ab.sum(repeat(trips, lambda i, x: x.at[i % x.shape[0]].set(ab.mean(x * x)), x))


def checkpointed(x, trips):
    return ab.checkpoint(whole_array)(x, trips)


def gradient_cost(f, size, trips):
    """Seconds, the megabytes that it adds, and those of the whole process."""
    gradient, x = ab.grad(f), np.linspace(0, 1, size)
    gradient(x, 1)
    before = peak_mb()
    (seconds,) = call_times(partial(gradient, x, trips), 1)
    return seconds, peak_mb() - before, peak_mb()


def run(options):
    holds = []

    print(f"{'':26}{'forward ms':>12}{'gradient ms':>13}{'ratio':>7}")
    for name in "rk45", "lstm":
        forward, gradient = in_new_process(forward_and_gradient, name)
        print(f"{name:26}{forward * 1e3:12.2f}{gradient * 1e3:13.2f}{gradient / forward:7.1f}")
        holds.append(gradient <= MOST_TIMES_FORWARD * forward)

    print(f"\n{'':26}{'floats':>10}{'trips':>12}{'ms':>9}{'MB':>8}")
    for f, size, trips in [
        (whole_array, 100, 50_000),
        (one_element, 1_000_000, 2_000_000),
        (one_element_in_a_branch, 1_000_000, 2_000_000),
        (one_element_from_all, 1_000, 100_000),
    ]:
        costs = [in_new_process(gradient_cost, f, size, n)[:2] for n in (trips, 10 * trips)]
        for n, (seconds, megabytes) in zip((trips, 10 * trips), costs, strict=True):
            print(f"{f.__name__:26}{size:10,}{n:12,}{seconds * 1e3:9.1f}{megabytes:8.1f}")
        (seconds, megabytes), (longer, larger) = costs
        holds += [longer <= MOST_GROWTH * seconds, larger <= MOST_GROWTH * max(megabytes, 1)]

    seconds, megabytes, whole = in_new_process(gradient_cost, checkpointed, 1_000, 1_000_000)
    print(f"{'checkpointed':26}{1_000:10,}{1_000_000:12,}{seconds * 1e3:9.1f}{megabytes:8.1f}")
    print(f"  the whole process peaked at {whole:.0f} MB")
    holds.append(whole < MOST_CHECKPOINT_MB)
    return 0 if all(holds) else 1
