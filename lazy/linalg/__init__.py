"""Linear algebra on stacks of matrices, real or complex, with gradients."""

from numpy.linalg import LinAlgError

from lazy.functions.products import cross, kron, matmul, tensordot, vecdot
from lazy.functions.views import matrix_transpose
from lazy.linalg.arrays import cond, multi_dot, tensorinv, tensorsolve
from lazy.linalg.decompositions import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    inv,
    lstsq,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from lazy.linalg.general import eig, eigvals, expm, logm, schur, sqrtm
from lazy.linalg.measures import diagonal, matrix_norm, norm, outer, trace, vector_norm
from lazy.linalg.triangular import lu, lu_factor, lu_solve, solve_triangular

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "expm", "inv", "kron", "logm", "lstsq", "lu", "lu_factor", "lu_solve", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer",
    "pinv", "qr", "schur", "slogdet", "solve", "solve_triangular", "sqrtm", "svd", "svdvals",
    "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip
