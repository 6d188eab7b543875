"""Trains a small convolutional network on scikit-learn's 1,797 handwritten digits."""

from __future__ import annotations

import argparse

import numpy as np
from sklearn.datasets import load_digits

import lazy
from lazy import nn

BATCH, HELD_OUT = 64, 389  # What is left makes 22 whole batches.


def network() -> nn.Module:
    def convolution(taken: int, made: int) -> list[nn.Module]:
        return [nn.Conv2d(taken, made, 3, padding=1, bias=False), nn.BatchNorm2d(made), nn.ReLU()]

    features = *convolution(1, 16), *convolution(16, 32), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 4 * 4, 10))


def train(epochs: int, seed: int) -> float:
    """The share of the held-out digits that the trained network reads correctly."""
    digits, random = load_digits(), np.random.default_rng(seed)
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    held_out, training = np.split(random.permutation(len(labels)), [HELD_OUT])

    lazy.random.seed(seed)
    model, loss_of = network(), nn.CrossEntropyLoss(label_smoothing=0.05)
    optimizer = lazy.optim.AdamW(model.parameters())
    schedule = lazy.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, epochs * len(training) // BATCH)

    for epoch in range(1, epochs + 1):
        model.train()
        for batch in random.permutation(training).reshape(-1, BATCH):
            loss = loss_of(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        model.eval()
        with lazy.no_grad():
            accuracy = (model(images[held_out]).argmax(1) == labels[held_out]).mean().item()
        print(f"Epoch {epoch}: loss {loss:.3f}, held-out accuracy {accuracy:.1%}")
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6, help="passes over the digits")
    parser.add_argument("--seed", type=int, default=0, help="seed of weights, split and batches")
    options = parser.parse_args()
    if options.epochs < 1 or options.seed < 0:
        parser.error("--epochs must be positive, and --seed not negative")
    train(options.epochs, options.seed)


if __name__ == "__main__":
    main()
