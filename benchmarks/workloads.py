"""The workloads: plain array code, written once for every engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
Namespace = Any


@dataclass(frozen=True)
class Workload:
    inputs: Callable[[np.random.Generator], Sequence[np.ndarray]]
    function: Callable[..., Sequence[Array]]
    needs_gradients: bool = False
    multiply_adds: int = 0  # In its matmuls.


def normal(*shapes: tuple[int, ...], scale: float = 1) -> Callable[..., list[np.ndarray]]:
    return lambda random: [scale * random.standard_normal(shape, np.float32) for shape in shapes]


def gelu(xp: Namespace, x: Array) -> Array:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(xp: Namespace, x: Array) -> Array:
    weights = xp.exp(x - xp.max(x, -1, keepdims=True))
    return weights / xp.sum(weights, -1, keepdims=True)


def standardised(xp: Namespace, x: Array, axis: int) -> Array:
    centred = x - xp.mean(x, axis, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis, keepdims=True) + 1e-5)


def layer_norm(xp: Namespace, x: Array, weight: Array, bias: Array) -> Array:
    return standardised(xp, x, -1) * weight + bias


def cross_entropy(xp: Namespace, logits: Array, one_hot: Array) -> Array:
    shifted = logits - xp.max(logits, -1, keepdims=True)
    losses = xp.log(xp.sum(xp.exp(shifted), -1)) - xp.sum(shifted * one_hot, -1)
    return xp.mean(losses.reshape(-1), 0)


def sgd(xp: Namespace, loss: Callable[..., Array], weights: Sequence[Array]) -> list[Array]:
    return [w - 0.1 * g for w, g in zip(weights, xp.grad(loss, weights), strict=True)]


def bias_gelu_residual(xp: Namespace, x: Array, bias: Array, residual: Array) -> list[Array]:
    return [gelu(xp, x + bias) + residual]


def option_inputs(random: np.random.Generator) -> list[np.ndarray]:
    ranges = [(5, 30), (1, 100), (0.25, 10)]
    return [random.uniform(low, high, 4_000_000).astype(np.float32) for low, high in ranges]


def black_scholes(xp: Namespace, price: Array, strike: Array, years: Array) -> list[Array]:
    rate, volatility = 0.02, 0.3

    def cdf(d: Array) -> Array:
        return 0.5 * (1 + xp.erf(d * math.sqrt(0.5)))

    spread = volatility * xp.sqrt(years)
    d1 = (xp.log(price / strike) + (rate + 0.5 * volatility**2) * years) / spread
    d2 = d1 - spread
    discounted = strike * xp.exp(-rate * years)
    return [price * cdf(d1) - discounted * cdf(d2), discounted * cdf(-d2) - price * cdf(-d1)]


def layer_norm_gradient(xp: Namespace, upstream: Array, *primals: Array) -> list[Array]:
    def loss(*arrays: Array) -> Array:
        return xp.sum(xp.sum(layer_norm(xp, *arrays) * upstream, -1), 0)

    return xp.grad(loss, primals)


def nearest_centroid(xp: Namespace, points: Array, centroids: Array) -> list[Array]:
    gaps = points[:, None, :] - centroids[None, :, :]
    return [xp.sqrt(xp.min(xp.sum(gaps * gaps, -1), -1))]


def n_body(xp: Namespace, positions: Array, masses: Array) -> list[Array]:
    gaps = positions[None, :, :] - positions[:, None, :]
    squared = xp.sum(gaps * gaps, -1, keepdims=True) + 0.01
    return [xp.sum(gaps * (masses[None, :, None] / (squared * xp.sqrt(squared))), 1)]


def stencil(xp: Namespace, u: Array) -> list[Array]:
    for _ in range(8):
        u = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return [u]


def attention(xp: Namespace, q: Array, k: Array, v: Array) -> list[Array]:
    return [softmax(xp, q @ xp.permute(k, (0, 2, 1)) / 8) @ v]


def mlp_inputs(random: np.random.Generator) -> list[np.ndarray]:
    labels = np.eye(10, dtype=np.float32)[random.integers(0, 10, 256)]
    weights = normal((784, 512), (512,), (512, 512), (512,), (512, 10), (10,), scale=0.04)(random)
    return [*normal((256, 784))(random), labels, *weights]


def mlp_step(xp: Namespace, x: Array, labels: Array, *weights: Array) -> list[Array]:
    def loss(*layers: Array) -> Array:
        hidden = x
        for weight, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            hidden = hidden @ weight + bias
            hidden = xp.where(hidden > 0, hidden, 0.0)
        return cross_entropy(xp, hidden @ layers[-2] + layers[-1], labels)

    return sgd(xp, loss, weights)


BATCH, LENGTH, WIDTH, HEADS, LAYERS, VOCABULARY = 8, 256, 256, 4, 4, 256


def gpt_inputs(random: np.random.Generator) -> list[np.ndarray]:
    tokens = random.integers(0, VOCABULARY, (BATCH, LENGTH + 1), dtype=np.int32)
    labels = np.eye(VOCABULARY, dtype=np.float32)[tokens[:, 1:]]
    mask = np.triu(np.full((LENGTH, LENGTH), -np.inf, np.float32), 1)
    drawn = normal((VOCABULARY, WIDTH), (LENGTH, WIDTH), (WIDTH, VOCABULARY), scale=0.02)
    weights = drawn(random)
    for _ in range(LAYERS):
        for inner, outer in ((3 * WIDTH, WIDTH), (4 * WIDTH, 4 * WIDTH)):
            weights += [np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)]
            weights += normal((WIDTH, inner), (outer, WIDTH), scale=0.02)(random)
    return [np.ascontiguousarray(tokens[:, :-1]), labels, mask, *weights]


def gpt_step(xp: Namespace, tokens: Array, labels: Array, mask: Array, *weights: Array) -> Any:
    def attend(x: Array) -> Array:
        qkv = xp.permute(x.reshape(BATCH, LENGTH, 3, HEADS, WIDTH // HEADS), (2, 0, 3, 1, 4))
        scores = qkv[0] @ xp.permute(qkv[1], (0, 1, 3, 2)) * (WIDTH // HEADS) ** -0.5
        mixed = softmax(xp, scores + mask) @ qkv[2]
        return xp.permute(mixed, (0, 2, 1, 3)).reshape(BATCH, LENGTH, WIDTH)

    def loss(embedding: Array, positions: Array, head: Array, *blocks: Array) -> Array:
        x = embedding[tokens] + positions
        for half in range(2 * LAYERS):
            scale, shift, first, second = blocks[4 * half : 4 * half + 4]
            hidden = layer_norm(xp, x, scale, shift) @ first
            x = x + (gelu(xp, hidden) if half % 2 else attend(hidden)) @ second
        return cross_entropy(xp, standardised(xp, x, -1) @ head, labels)

    return sgd(xp, loss, weights)


SQUARE = (4096, 4096)
# Each product is done once forward and twice backward, but the data needs no gradient.
MLP_PRODUCTS = 256 * 512 * (2 * 784 + 3 * 512 + 3 * 10)
GPT_PRODUCTS = 3 * BATCH * LENGTH * WIDTH * (LAYERS * (12 * WIDTH + 2 * LENGTH) + VOCABULARY)
WORKLOADS = {
    "bias-gelu-residual": Workload(normal(SQUARE, (4096,), SQUARE), bias_gelu_residual),
    "black-scholes": Workload(option_inputs, black_scholes),
    "softmax": Workload(normal(SQUARE), lambda xp, x: [softmax(xp, x)]),
    "layer-norm-gradient": Workload(
        normal((8192, 1024), (8192, 1024), (1024,), (1024,)), layer_norm_gradient, True
    ),
    "standardise-columns": Workload(normal((16384, 1024)), lambda xp, x: [standardised(xp, x, 0)]),
    "nearest-centroid": Workload(normal((50000, 32), (64, 32)), nearest_centroid),
    "n-body": Workload(normal((4096, 3), (4096,)), n_body),
    "stencil": Workload(normal((3000, 3000)), stencil),
    "attention": Workload(normal(*[(8, 2048, 64)] * 3), attention, False, 2 * 8 * 2048**2 * 64),
    "matmul": Workload(
        normal((2048, 2048), (2048, 2048)), lambda xp, a, b: [a @ b], False, 2048**3
    ),
    "mlp-step": Workload(mlp_inputs, mlp_step, True, MLP_PRODUCTS),
    "gpt-step": Workload(gpt_inputs, gpt_step, True, GPT_PRODUCTS),
}
