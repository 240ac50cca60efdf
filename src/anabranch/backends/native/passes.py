"""The passes between simplification and code generation."""

from anabranch.ir.graph import Region
from anabranch.transforms.outlining import outline
from anabranch.transforms.pipeline import optimise, run_passes


def prepare(program: Region) -> Region:
    return run_passes(optimise(program), [outline])
