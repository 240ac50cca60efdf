"""The passes between simplification and code generation."""

from anabranch.ir.graph import Region
from anabranch.transforms.batching.strategy import batch_maps
from anabranch.transforms.batching.tiling import tile_loops
from anabranch.transforms.outlining import outline
from anabranch.transforms.pipeline import optimise, run_passes


def prepare(program: Region) -> Region:
    return run_passes(optimise(run_passes(program, [batch_maps, tile_loops])), [outline])
