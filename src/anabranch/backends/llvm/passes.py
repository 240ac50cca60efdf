"""The passes between simplification and code generation."""

from anabranch.backends.llvm.targets.target import Target
from anabranch.ir.graph import Region
from anabranch.passes.batching.outer_products import stack_factors
from anabranch.passes.batching.parallelising import thread_loops, vectorise_loops
from anabranch.passes.batching.row_tiling import tile_passes
from anabranch.passes.batching.strategy import batch_maps
from anabranch.passes.batching.tiling import tile_loops
from anabranch.passes.libraries import call_libraries
from anabranch.passes.loops.adjoints import interchange_adjoints
from anabranch.passes.loops.boundaries import peel_boundaries
from anabranch.passes.loops.checks import hoist_checks
from anabranch.passes.loops.inner_sums import take_sums_ahead
from anabranch.passes.loops.interchange import interchange_loops
from anabranch.passes.loops.stores import forward_stores, merge_stores
from anabranch.passes.loops.terms import vectorise_terms
from anabranch.passes.optimise.checks import remove_proved_checks
from anabranch.passes.optimise.column_major import store_by_columns
from anabranch.passes.optimise.fission import split_loops
from anabranch.passes.optimise.if_conversion import convert_ifs
from anabranch.passes.optimise.masks import keep_masks
from anabranch.passes.optimise.triangular_products import complete_triangles
from anabranch.passes.optimise.unrolling import unroll_short_loops
from anabranch.passes.optimise.zero_cotangents import skip_zero_cotangents
from anabranch.passes.outlining import outline
from anabranch.passes.pipeline import Pass, optimise, run_passes


def prepare(program: Region, target: Target, fastmath: bool = False) -> Region:
    def _vectorise_loops(program: Region) -> Region:
        return vectorise_loops(program, may_reorder=fastmath)

    def _tile_loops(program: Region) -> Region:
        return tile_loops(program, target.threads)

    arrays: list[Pass] = [call_libraries, keep_masks, complete_triangles]
    loops: list[Pass] = [remove_proved_checks, unroll_short_loops, interchange_loops]
    loops += [peel_boundaries, interchange_adjoints, _vectorise_loops, take_sums_ahead]
    maps: list[Pass] = [store_by_columns, split_loops, stack_factors, convert_ifs, batch_maps]
    # Threads come after lanes, so that their number has no say in which loop is vectorised.
    maps += [thread_loops] * (target.threads > 1) + [_tile_loops, tile_passes]
    # By now tiny arrays are scalars, and the loops that are left are sequential.
    rest: list[Pass] = [hoist_checks, vectorise_terms, merge_stores, forward_stores]
    return run_passes(
        optimise(run_passes(program, [*arrays, *loops, *maps])),
        [*rest, skip_zero_cotangents, outline],
    )
