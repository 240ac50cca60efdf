"""`scipy.sparse` matrices in products. Their arrays are read on each call, as any others are."""

import operator
import sys
from typing import Any

from anabranch import arrays as xp
from anabranch.arrays.sparse import lines_of, times_dense
from anabranch.capture.errors import Refusal
from anabranch.capture.heap import active
from anabranch.capture.libraries import is_sparse
from anabranch.capture.objects import lift, lower
from anabranch.capture.values import Array
from anabranch.tracing.shapes import sizes


def is_dot(fn: Any, args: tuple[Any, ...]) -> bool:
    """Whether this is a call of `matrix.dot(array)`."""
    is_named = getattr(fn, "__name__", None) == "dot" and len(args) == 1
    owner = getattr(fn, "__self__", None)
    return is_named and isinstance(args[0], Array) and is_product(operator.matmul, owner, args[0])


def is_product(op: Any, matrix: Any, dense: Any) -> bool:
    """For the older classes, `*` is the matrix product too."""
    if not is_sparse(matrix) or not dense.ndim:
        return False
    sparse = sys.modules["scipy.sparse"]
    return op is operator.matmul or (op is operator.mul and sparse.isspmatrix(matrix))


def product(matrix: Any, dense: Any, is_on_the_right: bool) -> Any:
    def read(name: str) -> Any:
        return lower(active.call(getattr, (matrix, name), {}))

    form, shape = read("format"), read("shape")
    if form not in ("csr", "csc", "coo") or len(shape) != 2:
        raise Refusal("only a matrix in CSR, CSC or COO form is compiled. Pass matrix.tocsr().")
    if form == "coo":
        values, places = read("data"), list(read("coords"))
    else:
        pointers, values = read("indptr"), read("data")
        places = [lines_of(pointers, sizes(values)[0]), read("indices")]
        # SciPy allows unused room after the last entry.
        values, *places = (x[: xp.astype(pointers[-1], xp.int64)] for x in (values, *places))
    rows, columns = places[::-1] if (form == "csc") != is_on_the_right else places
    if is_on_the_right:
        return lift(times_dense(shape[::-1], rows, columns, values, lower(dense).T).T, None)
    return lift(times_dense(shape, rows, columns, values, lower(dense)))
