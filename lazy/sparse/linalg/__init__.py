"""Solvers for sparse matrices and operators. They are deferred, with implicit gradients."""

from lazy.sparse.linalg.direct import SuperLU, factorized, spilu, splu, spsolve
from lazy.sparse.linalg.eigen import eigsh
from lazy.sparse.linalg.implicit import ConvergenceError
from lazy.sparse.linalg.iterative import bicgstab, cg, gmres, minres
from lazy.sparse.linalg.least_squares import lsqr
from lazy.sparse.linalg.norms import norm
from lazy.sparse.linalg.operators import LinearOperator, aslinearoperator

__all__ = [
    "ConvergenceError", "LinearOperator", "SuperLU", "aslinearoperator", "bicgstab", "cg", "eigsh",
    "factorized", "gmres", "lsqr", "minres", "norm", "spilu", "splu", "spsolve",
]  # fmt: skip
