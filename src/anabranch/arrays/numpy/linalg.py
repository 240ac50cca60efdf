"""`np.linalg`."""

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.numpy.table import implements

_SAME_NAMED = (
    "cholesky cross det diagonal inv matmul matrix_norm matrix_power matrix_transpose norm outer"
    " slogdet solve tensordot trace vecdot vector_norm"
)
for _name in _SAME_NAMED.split():
    implements(getattr(np.linalg, _name))(getattr(xp.linalg, _name))
