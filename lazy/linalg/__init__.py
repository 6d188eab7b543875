"""Linear algebra on stacks of matrices, real or complex, with gradients."""

from numpy.linalg import LinAlgError

from lazy.functions.products import cross, matmul, tensordot, vecdot
from lazy.functions.views import matrix_transpose
from lazy.linalg.decompositions import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    inv,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from lazy.linalg.measures import diagonal, matrix_norm, norm, outer, trace, vector_norm

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv", "qr",
    "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip
