"""Sparse arrays with SciPy's names and arguments. Their values are deferred, and have gradients."""

from lazy.sparse import linalg
from lazy.sparse.arrays import coo_array, csc_array, csr_array, issparse, sparray
from lazy.sparse.construction import (
    block_array,
    block_diag,
    diags_array,
    eye_array,
    find,
    hstack,
    kron,
    kronsum,
    random_array,
    tril,
    triu,
    vstack,
)
from lazy.sparse.segments import segment_max, segment_mean, segment_min, segment_sum

__all__ = [
    "block_array", "block_diag", "coo_array", "csc_array", "csr_array", "diags_array", "eye_array",
    "find", "hstack", "issparse", "kron", "kronsum", "linalg", "random_array", "segment_max",
    "segment_mean", "segment_min", "segment_sum", "sparray", "tril", "triu", "vstack",
]  # fmt: skip
