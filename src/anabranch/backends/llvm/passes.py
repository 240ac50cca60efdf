"""The passes between simplification and code generation."""

from anabranch.backends.llvm.targets.target import Target
from anabranch.ir.graph import Region
from anabranch.passes.batching.outer_products import stack_factors
from anabranch.passes.batching.strategy import batch_maps
from anabranch.passes.batching.tiling import tile_loops
from anabranch.passes.libraries import call_libraries
from anabranch.passes.optimise.fission import split_loops
from anabranch.passes.optimise.if_conversion import convert_ifs
from anabranch.passes.outlining import outline
from anabranch.passes.pipeline import optimise, run_passes


def prepare(program: Region, target: Target) -> Region:
    def _tile_loops(program: Region) -> Region:
        return tile_loops(program, target.threads)

    batched = run_passes(
        program, [call_libraries, split_loops, stack_factors, convert_ifs, batch_maps, _tile_loops]
    )
    return run_passes(optimise(batched), [outline])
