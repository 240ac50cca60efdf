"""Linear algebra on stacks of matrices."""

from anabranch.arrays.linalg.basics import cross, diagonal, outer, trace
from anabranch.arrays.linalg.decompositions import (
    eigh,
    eigvalsh,
    lstsq,
    matrix_rank,
    pinv,
    qr,
    svd,
    svdvals,
)
from anabranch.arrays.linalg.exponential import expm
from anabranch.arrays.linalg.factoring import (
    cholesky,
    det,
    inv,
    lu_factor,
    lu_solve,
    matrix_power,
    slogdet,
    solve,
    triangular_solve,
)
from anabranch.arrays.linalg.general import eig, eigvals
from anabranch.arrays.linalg.minor import (
    batch_dot,
    dynamic_slice_in_minor_dims,
    dynamic_update_slice_in_minor_dims,
    slice_in_minor_dims,
    transpose_in_minor_dims,
    update_slice,
    update_slice_in_minor_dims,
)
from anabranch.arrays.linalg.norms import matrix_norm, norm, vector_norm
from anabranch.arrays.manipulation import matrix_transpose
from anabranch.arrays.products import matmul, tensordot, vecdot

__all__ = [
    "batch_dot", "cholesky", "cross", "det", "diagonal", "dynamic_slice_in_minor_dims",
    "dynamic_update_slice_in_minor_dims", "eig", "eigh", "eigvals", "eigvalsh", "expm", "inv",
    "lstsq", "lu_factor", "lu_solve", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "norm", "outer", "pinv", "qr", "slice_in_minor_dims", "slogdet", "solve",
    "svd", "svdvals", "tensordot", "trace", "transpose_in_minor_dims", "triangular_solve",
    "update_slice", "update_slice_in_minor_dims", "vecdot", "vector_norm",
]  # fmt: skip
