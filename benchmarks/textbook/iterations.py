"""Sweeps over a grid, and other iterations that run until they converge."""

import math

from benchmarks.textbook.matrices import positive_definite
from benchmarks.textbook.program import program, scaled


def ill_conditioned_system(rng, scale):
    n = scaled(1000, scale, 2)
    return positive_definite(rng, n, least_eigenvalue=0.05), rng.normal(size=n)


@program(ill_conditioned_system)
def conjugate_gradients(np, a, b):
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    old = r @ r
    for _ in range(10 * len(b)):
        ap = a @ p
        alpha = old / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        if np.sqrt(new) < 1e-9:
            break
        p = r + (new / old) * p
        old = new
    return x


@program(lambda rng, scale: (rng.normal(size=(scaled(26, scale, 3),) * 2),))
def sor(np, f):
    """Poisson's equation by successive over-relaxation, an element at a time."""
    n = f.shape[0]
    h = 1 / (n - 1)
    omega = 2 / (1 + math.sin(math.pi * h))
    u = np.zeros((n, n))
    u[0, :] = 1.0
    for _ in range(100 * n):
        largest = 0.0
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                change = omega * (0.25 * (around - h * h * f[i, j]) - u[i, j])
                u[i, j] += change
                largest = max(largest, abs(change))
        if largest < 1e-9:
            break
    return u


@program(lambda rng, scale: (rng.normal(size=(513, 513)), scaled(150, scale)))
def red_black(np, f, sweeps):
    """Poisson's equation by Gauss-Seidel, on the two colours of a chessboard in turn."""
    n = f.shape[0]
    h2 = 1 / (n - 1) ** 2
    u = np.zeros_like(f)
    for _ in range(sweeps):
        for i, j in [(1, 1), (2, 2), (1, 2), (2, 1)]:
            u[i:-1:2, j:-1:2] = 0.25 * (
                u[i - 1 : -2 : 2, j:-1:2]
                + u[i + 1 :: 2, j:-1:2]
                + u[i:-1:2, j - 1 : -2 : 2]
                + u[i:-1:2, j + 1 :: 2]
                - h2 * f[i:-1:2, j:-1:2]
            )
    return u


@program(lambda rng, scale: (rng.uniform(size=(scaled(64, scale, 3),) * 2), scaled(4000, scale, 2)))
def jacobi(np, u, most_sweeps):
    """Laplace's equation with two sides held and two insulated."""
    error, sweeps = 1.0, 0
    while error > 1e-8 and sweeps < most_sweeps:
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        u[0, :] = u[1, :]
        u[-1, :] = u[-2, :]
        error = np.max(np.abs(u - old))
        sweeps += 1
    return u


def matrix_and_guess(rng, scale):
    n = scaled(900, scale, 3)
    return positive_definite(rng, n), rng.normal(size=n)


@program(matrix_and_guess)
def power_iteration(np, a, v):
    eigenvalue = 0.0
    for _ in range(len(v)):
        w = a @ v
        estimate = float(v @ w)
        v = w / np.linalg.norm(w)
        if abs(estimate - eigenvalue) < 1e-14 * abs(estimate):
            break
        eigenvalue = estimate
    return eigenvalue, v


@program(lambda rng, scale: (rng.uniform(1.5, 3, (scaled(1200, scale), 2)),))
def newton(np, starts):
    """Where a circle meets an exponential, from many starting points."""

    def residual(x, y):
        return np.array([x**2 + y**2 - 4, math.exp(x) - y - 1])

    def jacobian(x, y):
        return np.array([[2 * x, 2 * y], [math.exp(x), -1.0]])

    roots = []
    for point in starts:
        for _ in range(50):
            step = np.linalg.solve(jacobian(*point), -residual(*point))
            point = point + step
            if np.linalg.norm(step) < 1e-10:
                break
        roots.append(point)
    return np.array(roots)
