"""Branches and loops over nested structures: run at once, or staged under a trace."""

from anabranch.arrays.control.arguments import as_predicate, flatten_operands
from anabranch.arrays.control.branches import case, choose, cond, switch_case
from anabranch.arrays.control.loops import common_length, fori_loop, map_fn, scan, while_loop
from anabranch.arrays.control.rows import with_sizes_if_empty

__all__ = [
    "as_predicate", "case", "choose", "common_length", "cond", "flatten_operands", "fori_loop",
    "map_fn", "scan", "switch_case", "while_loop", "with_sizes_if_empty",
]  # fmt: skip
