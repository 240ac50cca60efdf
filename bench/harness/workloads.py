"""A workload is a program with its inputs and its tolerance. This module finds and selects them."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

import programs

KINDS = [
    module.name
    for module in pkgutil.iter_modules(programs.__path__)
    if module.name != "common" and not module.name.endswith("_numba")
]


@dataclass(frozen=True)
class Workload:
    program: Callable  # (b, *arrays) -> tuple of arrays
    inputs: Callable  # (rng, size) -> tuple of NumPy arrays
    tol: float  # largest error allowed in a float result, relative to its largest element
    bound: Callable | None  # size -> trip limit, for peers that need one to differentiate a loop

    def arguments(self, size):
        return self.inputs(np.random.default_rng(0), size)

    def jit(self, b):
        return b.jit(lambda *arrays: self.program(b, *arrays))

    def numba_twin(self):
        """Its modules are reloaded, so that the helpers that twins share are compiled afresh."""
        for name in "programs.common", self.program.__module__:
            module = importlib.reload(importlib.import_module(f"{name}_numba"))
        return getattr(module, self.program.__name__)


def workload(inputs, tol=1e-9, bound=None):
    return lambda program: Workload(program, inputs, tol, bound)


def of_kind(kind):
    members = vars(importlib.import_module(f"programs.{kind}"))
    return {name: value for name, value in members.items() if isinstance(value, Workload)}


@cache
def catalogue():
    workloads = {}
    for kind in KINDS:
        if repeated := workloads.keys() & of_kind(kind).keys():
            raise ValueError(f"two programs are called {min(repeated)}")
        workloads |= of_kind(kind)
    return workloads


def add_selection(parser):
    add = parser.add_argument_group(
        "which programs", "Selections add up. With none, the headline programs run."
    ).add_argument
    many = {"nargs": "+", "default": []}
    add("-w", "--workloads", **many, metavar="NAME")
    add("-k", "--kinds", **many, choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    add("-t", "--tags", **many, choices=list(programs.TAGS))
    add("--all", action="store_true", help="every program")


def selected(options):
    """The names that the options of `add_selection` ask for."""
    if unknown := set(options.workloads) - set(catalogue()):
        sys.exit(f"there is no program {min(unknown)}; choose from {', '.join(catalogue())}")
    if options.all:
        return list(catalogue())
    names = options.workloads + [name for kind in options.kinds for name in of_kind(kind)]
    tags = options.tags or ([] if names else ["headline"])
    names += [name for tag in tags for name in programs.TAGS[tag].split()]
    return list(dict.fromkeys(names))
