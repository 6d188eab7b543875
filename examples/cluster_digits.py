"""Fits a Gaussian mixture to scikit-learn's handwritten digits, with code written for NumPy.

The same functions run on arrays and on tensors. The digits are Alpaydin and Kaynak's, from the UCI
Machine Learning Repository.
"""

from __future__ import annotations

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import lazy

CLUSTERS = 10
LEAST_VARIANCE = 4.0  # Pixels run from 0 to 16, and some never change.


def expect(x, weights, means, variances):
    """How much each cluster accounts for each image, and the mean log-likelihood."""
    misfit = (x[:, None] - means) ** 2 / variances + np.log(2 * np.pi * variances)
    joint = np.log(weights) - 0.5 * np.sum(misfit, axis=2)
    evidence = np.logaddexp.reduce(joint, axis=1, keepdims=True)
    return np.exp(joint - evidence), np.mean(evidence)


def maximise(x, shares):
    sizes = np.sum(shares, axis=0)[:, None]
    means = shares.T @ x / sizes
    variances = shares.T @ x**2 / sizes - means**2 + LEAST_VARIANCE
    return sizes[:, 0] / len(x), means, variances


def fit(x, iterations):
    """Each image's cluster, and the log-likelihood after each iteration."""
    means = x[:CLUSTERS]
    model = np.full_like(means[:, 0], 1 / CLUSTERS), means, np.full_like(means, 16)
    history = []
    for _ in range(iterations):
        shares, likelihood = expect(x, *model)
        model = maximise(x, shares)
        lazy.realize(model, likelihood)  # One plan for each iteration. Arrays are left as they are.
        history.append(float(likelihood))
    return np.asarray(np.argmax(shares, axis=1)), history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if min(options.iterations, options.repeats) < 1:
        parser.error("--iterations and --repeats must be positive")
    images, digits = load_digits(return_X_y=True)
    images = images.astype(np.float32)

    for name, x in [("NumPy", images), ("lazy", lazy.asarray(images))]:
        seconds = []
        for _ in range(options.repeats):
            start = time.perf_counter()
            clusters, history = fit(x, options.iterations)
            seconds.append(time.perf_counter() - start)
        print(
            f"{name:>5}: first {seconds[0] * 1000:5.0f} ms, best {min(seconds) * 1000:5.0f} ms, "
            f"log-likelihood {history[-1]:.2f}, "
            f"adjusted Rand index {adjusted_rand_score(digits, clusters):.2f}"
        )


if __name__ == "__main__":
    main()
