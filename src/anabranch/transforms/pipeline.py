"""The passes that every program goes through, in order."""

import os
from collections.abc import Callable, Sequence

from anabranch.ir.graph import Region
from anabranch.ir.limits import deep_recursion
from anabranch.ir.verifier import verify
from anabranch.transforms.dead_code import remove_dead_code
from anabranch.transforms.optimising.hoisting import hoist_invariants
from anabranch.transforms.optimising.loop_products import move_products_out_of_loops
from anabranch.transforms.optimising.narrowing import narrow_products
from anabranch.transforms.optimising.planes import split_coordinates
from anabranch.transforms.optimising.ranking import find_only_read_places
from anabranch.transforms.optimising.scalars import scalarise
from anabranch.transforms.optimising.scheduling import read_before_updating
from anabranch.transforms.optimising.vectors import pack_scalars
from anabranch.transforms.simplifying.simplifier import simplify_nodes

Pass = Callable[[Region], Region]


def run_passes(program: Region, passes: Sequence[Pass]) -> Region:
    """With ANABRANCH_VERIFY set, as in the tests, the IR is checked after each pass."""
    verifying = bool(os.environ.get("ANABRANCH_VERIFY"))
    with deep_recursion():
        if verifying:
            verify(program)
        for rewrite in passes:
            program = rewrite(program)
            if verifying:
                verify(program, after=rewrite.__name__)
    return program


def simplify(program: Region) -> Region:
    """What all engines and exporters start from, so that they agree on what is unused."""
    return run_passes(program, [remove_dead_code, simplify_nodes])


def optimise(program: Region) -> Region:
    """Prepares a simplified program for native code. Only sums and products may be reordered."""
    passes = [
        find_only_read_places,
        split_coordinates,
        scalarise,
        pack_scalars,
        narrow_products,
        hoist_invariants,
        move_products_out_of_loops,
        read_before_updating,
    ]
    return run_passes(program, passes)
