"""Factorisations, triangular solves and rank-k updates, by hand."""

import math

from benchmarks.textbook.matrices import dominant_system, positive_definite
from benchmarks.textbook.program import program, scaled


@program(lambda rng, scale: dominant_system(rng, scaled(100, scale, 3)))
def gaussian_elimination(np, a, b):
    n = len(b)
    for k in range(n - 1):
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]
    return a, b


@program(lambda rng, scale: (rng.normal(size=(scaled(600, scale, 3),) * 2),))
def lu_with_pivoting(np, a):
    n = a.shape[0]
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if a[p, k] == 0:
            raise ValueError("The matrix is singular.")
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[[k, p]] = order[[p, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.tril(a, -1) + np.eye(n), np.triu(a), order


@program(lambda rng, scale: (positive_definite(rng, scaled(1500, scale, 3)),))
def cholesky(np, a):
    n = a.shape[0]
    lower = np.zeros_like(a)
    for j in range(n):
        pivot = a[j, j] - np.dot(lower[j, :j], lower[j, :j])
        if pivot <= 0:
            raise ValueError("The matrix is not positive definite.")
        lower[j, j] = math.sqrt(pivot)
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]
    return lower


@program(lambda rng, scale: (rng.normal(size=(scaled(500, scale, 3), scaled(300, scale, 3))),))
def householder_qr(np, r):
    m, n = r.shape
    q = np.eye(m)
    for k in range(n):
        v = r[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        q[:, k:] -= 2 * np.outer(q[:, k:] @ v, v)
    return q, r


@program(lambda rng, scale: (rng.normal(size=(scaled(300, scale, 2), scaled(200, scale, 2))),))
def gram_schmidt(np, a):
    m, n = a.shape
    q = np.zeros((m, n))
    r = np.zeros((n, n))
    for j in range(n):
        v = a[:, j].copy()
        for i in range(j):
            r[i, j] = q[:, i] @ v
            v -= r[i, j] * q[:, i]
        r[j, j] = np.linalg.norm(v)
        q[:, j] = v / r[j, j]
    return q, r


def factors_and_right_sides(rng, scale):
    n = scaled(1000, scale, 2)  # The calls take longer than their arithmetic.
    a, _ = dominant_system(rng, n)
    return a / n, rng.normal(size=(scaled(32, scale, 2), n))


@program(factors_and_right_sides)
def substitution(np, lu, right_sides):
    """Solves with a packed LU factorisation, forward and then back, for each right-hand side."""
    n = lu.shape[0]
    solutions = []
    for b in right_sides:
        y = np.zeros(n)
        for i in range(n):
            y[i] = b[i] - np.dot(lu[i, :i], y[:i])
        x = np.zeros(n)
        for i in range(n - 1, -1, -1):
            x[i] = (y[i] - np.dot(lu[i, i + 1 :], x[i + 1 :])) / lu[i, i]
        solutions.append(x)
    return np.array(solutions)


def tridiagonal_system(rng, scale):
    below, diagonal, above, right_side = rng.uniform(-1, 1, (4, scaled(60_000, scale)))
    return below, diagonal + 4, above, right_side


@program(tridiagonal_system)
def thomas(np, a, b, c, d):
    n = len(d)
    for i in range(1, n):
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / b[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


@program(lambda rng, scale: (rng.normal(size=(scaled(1200, scale), 600)), 8))
def rank_k_updates(np, samples, k):
    """A covariance with exponential forgetting, updated with k samples at a time."""
    count, n = samples.shape
    covariance = np.eye(n)
    for start in range(0, count, k):
        block = samples[start : start + k]
        covariance *= 0.99
        covariance += 0.01 / len(block) * (block.T @ block)
    return covariance
