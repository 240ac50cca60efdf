"""The passes between simplification and code generation."""

from anabranch.backends.llvm.targets.target import Target
from anabranch.ir.graph import Region
from anabranch.passes.batching.outer_products import stack_factors
from anabranch.passes.batching.strategy import batch_maps
from anabranch.passes.batching.tiling import tile_loops
from anabranch.passes.optimise.fission import compute_ahead
from anabranch.passes.optimise.selecting import select_small_branches
from anabranch.passes.outlining import outline
from anabranch.passes.pipeline import optimise, run_passes


def prepare(program: Region, target: Target) -> Region:
    def _tile_loops(program: Region) -> Region:
        return tile_loops(program, target.threads)

    batched = run_passes(
        program, [compute_ahead, stack_factors, select_small_branches, batch_maps, _tile_loops]
    )
    return run_passes(optimise(batched), [outline])
