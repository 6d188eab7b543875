"""Random matrices and linear systems, as inputs."""

import numpy as np


def positive_definite(rng, n, least_eigenvalue=1.0):
    """A symmetric matrix whose eigenvalues spread over about four, from about the least."""
    a = rng.normal(size=(n, n))
    return a @ a.T / n + least_eigenvalue * np.eye(n)


def dominant_system(rng, n):
    """A matrix that needs no pivoting, and a right-hand side."""
    return rng.normal(size=(n, n)) + n * np.eye(n), rng.normal(size=n)
