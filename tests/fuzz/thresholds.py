"""Random programs are small, and many optimisations wait for large ones. This makes them eager."""

from contextlib import ExitStack
from unittest import mock

from anabranch.analysis import loops as loop_analysis
from anabranch.backends.llvm.lower import columns, kernels, nests, regions, schedules, views
from anabranch.backends.llvm.lower.rules import gathering, indexing, layout, loops, products, totals
from anabranch.backends.llvm.runtime import reporting
from anabranch.passes import combining, outlining
from anabranch.passes.autodiff import cotangents, extremes, placement, rules, segments, undoing
from anabranch.passes.batching import (
    divergence,
    outer_products,
    parallelising,
    row_tiling,
    strategy,
    tiling,
)
from anabranch.passes.loops import boundaries, checks, inner_sums, terms
from anabranch.passes.optimise import (
    array_of_structs,
    bundles,
    column_major,
    fission,
    loop_products,
    slp,
    zero_cotangents,
)

_LOWERED = {
    boundaries: {"_FEWEST_TRIPS": 1},
    checks: {"_FEWEST_TRIPS": 1},
    terms: {"_BLOCK": 2, "_FEWEST_TRIPS": 1, "_BLOCK_COST": 0, "_HANDOVER_COST": 0},
    row_tiling: {"_BEYOND_CACHE": 32, "_TILE_BYTES": 32, "_FEWEST_ROWS": 0},
    bundles: {"_FEWEST_LANES": 2},
    column_major: {"_FEWEST_ELEMENTS": 1, "_ROW_WEIGHT": -1, "VECTOR": 1},
    combining: {"_MOST_PARTS": 2, "_SHORTEST_MOVE": 1},
    cotangents: {"_LONG": 1},
    extremes: {"_FEWEST_CANDIDATES": 1, "_FEWEST_ELEMENTS": 1},
    parallelising: {"_FEWEST_TRIPS": 1, "_MANY_TRIPS": 2, "_THREADED_WORK": 0, "_WORK_PER_COPY": 0},
    fission: {"_FEWEST_TRIPS": 0},
    gathering: {"_MANY_LOOKUPS": 2},
    indexing: {"_LARGE": 2},
    inner_sums: {"_FEWEST_TRIPS": 1},
    columns: {"_FEWEST_PASSES": 0.01, "VECTOR": 2},
    kernels: {"_WORK_PER_CHUNK": 8},
    layout: {"_LARGE": 2},
    loop_products: {
        "_SMALLEST_MATRIX": 1,
        "_FEWEST_TRIPS": 0,
        "_BLOCK_ELEMENTS": 1,
        "_FEWEST_IN_BLOCK": 2,
    },
    loops: {"_THREADED_WORK": 0, "_UNPOLLED_WORK": 8},
    nests: {"_LONG_SUM": 4},
    outer_products: {"_SMALLEST": 2},
    outlining: {"_FUNCTION_WEIGHT": 60, "_FUNCTION_DEPTH": 3, "_HUGE_WEIGHT": 300},
    array_of_structs: {"_FEWEST_PAIRS": 1},
    loop_analysis: {"_SHORT_SUM": 1},
    totals: {"_BLOCK_WORK": 32, "_BLOCK_WORK_AN_ELEMENT": 0},
    products: {"_SMALLEST_SYMMETRIC": 2, "_SMALLEST_FUSED": 1, "_SMALLEST_OUTER": 1},
    reporting: {"BUDGET": 24},
    regions: {"_BEYOND_CACHE": 64},
    placement: {"_SHORTEST_STACK": 1},
    rules: {"_WORTH_TESTING": 64},
    segments: {"_FIRST_SEGMENT": 1},
    strategy: {"_WORTHWHILE_WEIGHTS": 4, "_GROUP": 0},
    tiling: {
        "_CACHE_BYTES": 1,
        "_TILE_BYTES": 64,
        "_FEWEST_TRIPS": 1,
        "_SMALLEST_PROBLEM": 0,
        "_FEWEST_ELEMENTS": 1,
        "_SHARED_WEIGHTS": 64,
        "_THREADED_PRODUCTS": 1,
        "_FEWEST_ROWS": 1,
    },
    undoing: {"_WORTH_UNDOING": 0},
    divergence: {"LARGE_PART": 2},
    slp: {"_WORTHWHILE": 100},
    zero_cotangents: {"_WORTH_SKIPPING": 1},
    schedules: {"_BEYOND_REGISTERS": 1, "_FEWEST_TERMS": 2},
    views: {"_LONG_SLICE": 1},
}


def low_thresholds():
    patches = ExitStack()
    for module, numbers in _LOWERED.items():
        patches.enter_context(mock.patch.multiple(module, **numbers))
    return patches
