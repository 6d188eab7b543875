"""Finds the conductivity inside a plate from noisy temperatures, and plots it.

The temperature solves `-div(k grad u) = heat`, a sparse system. The gradient of the misfit takes
one more solve for each heater, and L-BFGS does the rest.

    python examples/find_conductivity.py [--side 48] [--steps 50] [--out conductivity.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import lazy
from lazy import sparse

NOISE, SMOOTHING = 0.01, 1.0  # The first is a share of each reading.


def bump(side, x, y, width):
    across = (np.arange(side) + 0.5) / side
    return np.exp(-((across - x) ** 2 + (across[:, None] - y) ** 2) / width**2).ravel()


class Plate:
    """A square of cells, whose rim is held at zero."""

    def __init__(self, side):
        line = sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side + 1, side))
        same = sparse.eye_array(side)
        # From the cells to the faces between them.
        self.difference = sparse.vstack([sparse.kron(same, line), sparse.kron(line, same)])
        self.average = abs(self.difference) / abs(self.difference).sum(axis=1)[:, None]
        spots = (0.2, 0.5, 0.8)
        self.heaters = np.stack([bump(side, x, y, 0.06) for x in spots for y in spots])
        rows = np.linspace(1, side - 2, 12).round().astype(int)
        self.sensors = (rows[:, None] * side + rows).ravel()

    def temperatures(self, log_conductivity):
        """A row for each heater."""
        faces = lazy.exp(self.average @ log_conductivity)
        matrix = self.difference.T @ (self.difference * faces[:, None])
        jacobi = sparse.diags_array(1 / matrix.diagonal())
        # If a solve did not converge, its gradient would raise.
        return lazy.vmap(lambda heat: sparse.linalg.cg(matrix, heat, rtol=1e-8, M=jacobi)[0])(
            self.heaters
        )

    def misfit(self, log_conductivity, readings):
        errors = (self.temperatures(log_conductivity)[:, self.sensors] / readings - 1) / NOISE
        slopes = self.difference @ log_conductivity
        return (errors**2).sum() / 2 + SMOOTHING * lazy.sqrt(slopes**2 + 1e-3).sum()


def plot(plate, side, truth, found, losses, path):
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    scale = {"vmin": -1.5, "vmax": 1.5, "cmap": "RdBu_r", "origin": "lower"}
    for axes, field, title in (left, truth, "Truth, and the sensors"), (middle, found, "Found"):
        image = axes.imshow(field.reshape(side, side), **scale)
        axes.set(title=title, xticks=[], yticks=[])
    left.plot(plate.sensors % side, plate.sensors // side, "k.", markersize=2)
    figure.colorbar(image, ax=middle, label="Log of the conductivity")
    right.semilogy(losses)
    right.set(title="Misfit", xlabel="Evaluation")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=48)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--out", default="conductivity.png")
    options = parser.parse_args()
    plate, side, losses = Plate(options.side), options.side, []

    truth = 1.2 * (bump(side, 0.33, 0.64, 0.17) > 0.4) - 1.2 * (bump(side, 0.67, 0.33, 0.15) > 0.4)
    readings = plate.temperatures(truth)[:, plate.sensors].numpy()
    readings *= 1 + NOISE * np.random.default_rng(0).normal(size=readings.shape)

    def objective(guess):
        loss, gradient = lazy.value_and_grad(plate.misfit)(guess, readings)
        lazy.realize(loss, gradient)
        losses.append(loss.item())
        return losses[-1], gradient.numpy()

    start, limits = np.zeros(side * side), {"maxiter": options.steps}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=limits).x
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"misfit {losses[0]:.0f} -> {min(losses):.0f}, relative error {error:.2f}")
    plot(plate, side, truth, found, losses, options.out)
    print(f"wrote {options.out}")


if __name__ == "__main__":
    main()
