"""`LinearOperator`: a matrix that is known only by its products."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from lazy.functions.creation import asarray, zeros
from lazy.graph import dtypes
from lazy.graph.dtypes import DType
from lazy.interop.operands import is_scipy_sparse
from lazy.semantics.shapes import as_shape
from lazy.sparse.arrays import as_sparse, issparse
from lazy.sparse.linalg.host_maps import HostMap
from lazy.sparse.linalg.vectors import working_dtype
from lazy.tensor import Tensor, TensorLike
from lazy.transforms import vjp, vmap

Product = Callable[[Tensor], Any]


class LinearOperator:
    """Give `shape` and `matvec`, or subclass with `_matvec` and `super().__init__(dtype, shape)`.

    The functions take and give tensors, and may use tensors that need gradients. Any that is left
    out is derived: `rmatvec` as the gradient of `matvec`, and `matmat` by `vmap`.
    """

    ndim, __array_ufunc__ = 2, None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        describe = self._from_functions if type(self) is LinearOperator else self._describe
        describe(*args, **kwargs)

    def _describe(self, dtype: Any, shape: Any) -> None:
        if len(lengths := as_shape(shape)) != 2:
            raise ValueError(f"an operator has two axes, not shape {lengths}")
        self.shape: tuple[int, int] = lengths[0], lengths[1]
        self._dtype = None if dtype is None else dtypes.as_dtype(dtype)

    def _from_functions(
        self,
        shape: Any,
        matvec: Product,
        rmatvec: Product | None = None,
        matmat: Product | None = None,
        dtype: Any = None,
        rmatmat: Product | None = None,
    ) -> None:
        if not callable(matvec):
            raise TypeError(f"matvec must be a function, not {type(matvec).__name__}")
        self._describe(dtype, shape)
        given = {"_matvec": matvec, "_rmatvec": rmatvec, "_matmat": matmat, "_rmatmat": rmatmat}
        vars(self).update({name: each for name, each in given.items() if each is not None})

    @property
    def dtype(self) -> DType:
        """If none was given, that of its product with a weak float, which is not computed."""
        return self._dtype or self.matvec(zeros(self.shape[1])).dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self._dtype = None if dtype is None else dtypes.as_dtype(dtype)

    def _matvec(self, x: Tensor) -> Any:
        if type(self)._matmat is LinearOperator._matmat:
            raise NotImplementedError(f"{type(self).__name__} defines no _matvec or _matmat")
        return self._matmat(x[:, None])

    def _rmatvec(self, x: Tensor) -> Any:
        output, pull_back = vjp(self.matvec, zeros(self.shape[1], working_dtype(self, x)))
        return pull_back(x.astype(output.dtype))[0]

    def _matmat(self, x: Tensor) -> Any:
        return vmap(self.matvec, 1, 1)(x)

    def _rmatmat(self, x: Tensor) -> Any:
        return vmap(self.rmatvec, 1, 1)(x)

    def _of_vector(self, function: Product, given: TensorLike, shape: tuple[int, ...]) -> Tensor:
        if (x := asarray(given)).shape not in (shape[1:], (shape[1], 1)):
            raise ValueError(f"cannot multiply shapes {shape} and {x.shape}")
        if (y := asarray(function(x.reshape(-1).copy()))).size != shape[0]:
            raise ValueError(f"an operator of shape {shape} gave a product of shape {y.shape}")
        return y.reshape(shape[0], *x.shape[1:])

    def _of_matrix(self, function: Product, given: TensorLike, shape: tuple[int, ...]) -> Tensor:
        if (x := asarray(given)).ndim != 2 or x.shape[0] != shape[1]:
            raise ValueError(f"cannot multiply shapes {shape} and {x.shape}")
        if (y := asarray(function(x))).shape != (shape[0], x.shape[1]):
            raise ValueError(f"an operator of shape {shape} gave a product of shape {y.shape}")
        return y

    def matvec(self, x: TensorLike) -> Tensor:
        """The product with a vector or one column."""
        return self._of_vector(self._matvec, x, self.shape)

    def rmatvec(self, x: TensorLike) -> Tensor:
        """That of the conjugate transpose."""
        return self._of_vector(self._rmatvec, x, self.shape[::-1])

    def matmat(self, X: TensorLike) -> Tensor:
        """The product with a matrix."""
        return self._of_matrix(self._matmat, X, self.shape)

    def rmatmat(self, X: TensorLike) -> Tensor:
        """That of the conjugate transpose."""
        return self._of_matrix(self._rmatmat, X, self.shape[::-1])

    def adjoint(self) -> LinearOperator:
        """The conjugate transpose, as `H` gives."""
        products = self.rmatvec, self.matvec, self.rmatmat, self._dtype, self.matmat
        return LinearOperator(self.shape[::-1], *products)

    def transpose(self) -> LinearOperator:
        adjoint = self.adjoint()
        return _either_rank(
            adjoint.shape, lambda x: (adjoint @ x.conj()).conj(), lambda x: (self @ x.conj()).conj()
        )

    H, T = property(adjoint), property(transpose)

    def dot(self, x: Any) -> Any:
        """The product with a vector, a matrix, a number or another operator."""
        if isinstance(x, LinearOperator) or issparse(x) or is_scipy_sparse(x):
            if (right := aslinearoperator(x)).shape[0] != self.shape[1]:
                raise ValueError(f"cannot multiply shapes {self.shape} and {right.shape}")
            shape = self.shape[0], right.shape[1]
            return _either_rank(
                shape, lambda v: self @ (right @ v), lambda v: right.H @ (self.H @ v)
            )
        if not np.shape(x):
            factor = x.conjugate()
            return _either_rank(
                self.shape, lambda v: x * (self @ v), lambda v: factor * (self.H @ v)
            )
        return self.matvec(x) if len(np.shape(x)) == 1 else self.matmat(x)

    __call__ = __mul__ = __matmul__ = dot

    def __rmul__(self, x: Any) -> Any:
        if issparse(x) or is_scipy_sparse(x):
            return aslinearoperator(x) @ self
        return (self.T @ asarray(x).T).T if np.shape(x) else self.dot(x)

    __rmatmul__ = __rmul__

    def __truediv__(self, x: Any) -> Any:
        if np.shape(x):
            raise ValueError("an operator can be divided only by a number")
        return self.dot(1 / x)

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __add__(self, x: Any) -> LinearOperator:
        if (other := aslinearoperator(x)).shape != self.shape:
            raise ValueError(f"the shapes {self.shape} and {other.shape} differ")
        return _either_rank(
            self.shape, lambda v: self @ v + other @ v, lambda v: self.H @ v + other.H @ v
        )

    def __sub__(self, x: Any) -> LinearOperator:
        return self.__add__(-aslinearoperator(x))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("an operator has no elements; multiply it by the identity to get them")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {list(self.shape)}>"


def _either_rank(
    shape: tuple[int, ...], product: Product, adjoint: Product, dtype: Any = None
) -> LinearOperator:
    return LinearOperator(shape, product, adjoint, product, dtype, adjoint)


def aslinearoperator(A: Any) -> LinearOperator:
    """The operator of a dense or sparse matrix. One of SciPy's is called on the host."""
    if isinstance(A, LinearOperator):
        return A
    scipy = sys.modules.get("scipy.sparse.linalg")
    if scipy and isinstance(A, scipy.LinearOperator):
        dtype = dtypes.promote(dtypes.as_dtype(A.dtype), dtypes.float32)
        dtype = dtype if A.dtype.kind in "fc" else dtypes.float64
        host = HostMap(lambda x, is_adjoint: (A.H if is_adjoint else A) @ x, A.shape, dtype)
        return _either_rank(A.shape, host, partial(host, is_adjoint=True), dtype)
    if callable(A):
        raise TypeError("a function needs a shape: pass LinearOperator(shape, function)")
    matrix: Any = as_sparse(A) if issparse(A) or is_scipy_sparse(A) else asarray(A)
    product = partial(operator.matmul, matrix)
    return _either_rank(matrix.shape, product, lambda x: matrix.T.conj() @ x, matrix.dtype)
