"""Gives a program a second version, for the values that some integer arguments are likely to have.

Short loops are then unrolled, and small arrays stay in registers. Other values compile nothing.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from anabranch.ir.graph import Region
from anabranch.passes.batching.versioning import all_of
from anabranch.passes.rewriting import Rewrite, apply
from anabranch.passes.simplify.simplifier import simplify_nodes
from anabranch.primitives import elementwise as ew
from anabranch.tracing.replay import replay
from anabranch.tracing.staging import stage_case, trace_program


def specialise(program: Region, likely: Sequence[tuple[int, int]]) -> Region:
    def either(params: list[Any]) -> Sequence[Any]:
        fits = all_of(apply(ew.equal, params[at], value) for at, value in likely)
        fixed = [dict(likely).get(at, param) for at, param in enumerate(params)]
        versions = [partial(replay, program, params), partial(Rewrite().region, program, fixed)]
        return stage_case(fits, versions)

    if not likely:
        return program
    return simplify_nodes(trace_program(either, [param.type for param in program.params]).region)
