"""Filtering, sampling and clustering."""

import math

from benchmarks.textbook.matrices import positive_definite
from benchmarks.textbook.program import program, scaled


@program(lambda rng, scale: (rng.normal(size=(scaled(300, scale), 2)).cumsum(axis=0),))
def kalman(np, measurements):
    """Tracks a position and a velocity in the plane."""
    dt = 0.1
    f = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
    h = np.array([[1.0, 0, 0, 0], [0, 1.0, 0, 0]])
    q, r = 0.01 * np.eye(4), 0.5 * np.eye(2)
    x, p = np.zeros(4), np.eye(4)
    estimates = []
    for z in measurements:
        x = f @ x
        p = f @ p @ f.T + q
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + r)
        x = x + gain @ (z - h @ x)
        p = (np.eye(4) - gain @ h) @ p
        estimates.append(x)
    return np.array(estimates), p


def target_and_noise(rng, scale):
    draws, n = scaled(100, scale), 50
    return positive_definite(rng, n), rng.normal(size=(draws, n)), rng.uniform(size=draws)


@program(target_and_noise)
def hamiltonian_monte_carlo(np, precision, momenta, uniforms):
    def energy(q, p):
        return 0.5 * q @ precision @ q + 0.5 * np.sum(p**2)

    epsilon, leaps = 0.2, 20
    current = np.zeros(len(precision))
    draws = []
    for momentum, uniform in zip(momenta, uniforms, strict=True):
        q = current.copy()
        p = momentum - 0.5 * epsilon * (precision @ q)
        for leap in range(leaps):
            q += epsilon * p
            if leap < leaps - 1:
                p -= epsilon * (precision @ q)
        p -= 0.5 * epsilon * (precision @ q)
        if math.log(uniform) < energy(current, momentum) - energy(q, p):
            current = q
        draws.append(current)
    return np.array(draws)


@program(lambda rng, scale: (rng.normal(size=(scaled(20_000, scale), 8)), 6))
def k_means(np, points, k):
    centres = points[:k].copy()
    for _ in range(20):
        distances = np.linalg.norm(points[:, None, :] - centres[None, :, :], axis=2)
        labels = np.argmin(distances, axis=1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(len(centres))])
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels
