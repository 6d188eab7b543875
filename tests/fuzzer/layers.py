"""Random functions that keep an array's shape, so that any of them can be a loop's body.

A maker draws what it needs at once, and gives `function(xp, x)` for both NumPy and lazy. No draw
depends on the number of rows, so a program is the same at every length.
"""

import functools
import math
from random import Random

import numpy as np

import lazy
from lazy import nn, sparse
from lazy.nn import functional as F

SLICES = [np.s_[:], np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[::-1], np.s_[1::3], np.s_[:2]]


def of(xp, pair):
    return pair[xp is lazy]


def zeros(xp, shape):
    """Weak in lazy. In NumPy it must carry the slope."""
    return lazy.zeros(shape) if xp is lazy else np.zeros(shape, complex)


def viewed(random, x):
    """A view of an array in C order, or a copy where NumPy's reshape makes one."""
    for kind in random.choices(["slice"] * 3 + ["turn", "row", "merge"], k=random.randint(1, 3)):
        random = Random(random.getrandbits(32))
        if kind == "slice":
            x = x[tuple(random.choices(SLICES, k=x.ndim))]
        elif kind == "turn":
            x = x.transpose(random.sample(range(x.ndim), x.ndim))
        elif kind == "row" and x.ndim > 1 and x.size:
            x = x[random.choice([0, -1, (..., 0), (..., -1)])]
        elif kind == "merge":
            x = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
    return x


def write(random, xp, view, value):
    """Changes a view in place, from a scalar tensor and from elements that it overlaps."""
    kind = random.randrange(7)
    if kind == 0:
        view *= 0.5
    elif kind == 1:
        view += value
    elif kind == 2:
        view[...] = xp.tanh(view[::-1])
    elif kind == 3:
        view[1:] -= view[:-1] / 2
    elif kind == 4:
        view[:-1] = view[1:]
    elif kind == 5:
        np.sin(view, out=view)
    elif view.size:
        view[[0, -1]] = value


def writes(program, shape):
    seed, value = program.random.getrandbits(32), program.fresh(())

    def written(xp, x):
        random, y = Random(seed), x.copy()
        early = viewed(random, y)
        before = xp.sin(early).sum() / (1 + early.size)
        for _ in range(random.randint(1, 3)):
            write(random, xp, viewed(random, y), of(xp, value))
        return y + before * early.sum() / (1 + early.size)

    return written


def gate(program, shape):
    bias = program.fresh(shape[program.random.randint(0, len(shape)) :])
    return lambda xp, x: x / 2 + xp.tanh(x + of(xp, bias))


def norm(program, shape):
    axis, weight = program.random.choice([-1, -1, -2]), program.fresh(shape[-1:], scale=0.5)

    def normed(xp, x):
        if xp is lazy and axis == -1:
            return F.layer_norm(x, shape[-1:], weight[1], eps=0.5)
        x = x - x.mean(axis, keepdims=True)
        return x / xp.sqrt((x * x).mean(axis, keepdims=True) + 0.5) * of(xp, weight)

    return normed


def weak(program, shape):
    """Nobody chooses these dtypes, so they must not widen the result."""
    key = tuple(program.random.choices(SLICES, k=len(shape)))

    def mixed(xp, x):
        table = xp.cos(xp.linspace(0, 2, shape[-2])[:, None] * (xp.arange(shape[-1]) / shape[-1]))
        held = zeros(xp, shape)
        held[key] = x[key]
        return x * table / 2 + xp.tanh(held + table)

    return mixed


def wide(program, shape):
    width, inner = shape[-1], program.random.choice([shape[-1], 2 * shape[-1], 130])
    shapes = (width, inner), (inner,), (inner, width)
    first, bias, second = (program.fresh(each, scale=each[0] ** -0.5) for each in shapes)
    return lambda xp, x: xp.tanh(x @ of(xp, first) + of(xp, bias)) @ of(xp, second)


def attention(program, shape):
    is_causal, width = program.random.random() < 0.6, shape[-1]
    weight = program.fresh((width, width), scale=0.5 / width**0.5)

    def attended(xp, x):
        value = xp.tanh(x)
        key = value @ of(xp, weight)
        if xp is lazy:
            return F.scaled_dot_product_attention(value, key, value, is_causal=is_causal)
        weights = np.exp(value @ key.swapaxes(-1, -2) / width**0.5)
        weights = np.tril(weights) if is_causal else weights
        return weights / weights.sum(-1, keepdims=True) @ value

    return attended


def convolution(program, shape):
    """Along the rows, with the columns as channels."""
    (rows, width), taps = shape[-2:], program.random.choice([3, 5])
    weight = program.fresh((width, width, taps), scale=(width * taps) ** -0.5)

    def convolved(xp, x):
        x = x.reshape(-1, rows, width)
        if xp is lazy:
            return lazy.tanh(F.conv1d(x.mT, weight[1], padding=taps // 2).mT).reshape(shape)
        x = np.pad(x, [(0, 0), (taps // 2, taps // 2), (0, 0)])
        total = sum(x[:, tap : tap + rows] @ weight[0][..., tap].T for tap in range(taps))
        return np.tanh(total).reshape(shape)

    return convolved


@functools.cache
def quantised_model(seed, width, dtype):
    """Any group of these weights is stored exactly, so NumPy needs only the floats.

    It is made once a case, since quantising reads values, and `jit` would not replay that.
    """
    random, generator = Random(seed), np.random.default_rng(seed)
    inner = random.choice([width, 50, min(20_000 // width, 700)])
    weights, model = [], nn.Sequential()
    for rows, columns in (inner, width), (width, inner):
        scales = 2.0 ** -generator.integers(3, 6, (rows, 1)) / 2 ** int(math.log(columns, 4))
        weights.append(generator.choice([0, 1, -2, 4, 4, -8], (rows, columns)) * scales)
        model.append(nn.Linear(columns, rows, bias=False, dtype=dtype))
        model[-1].weight = nn.Parameter(lazy.asarray(weights[-1].astype(dtype)))
    return weights, nn.quantize(model, random.choice([4, 8]), random.choice([7, 32, 64]))


def quantised(program, shape):
    weights, model = quantised_model(program.random.getrandbits(32), shape[-1], program.real)
    program.models.append(model)

    def applied(xp, x):
        if xp is lazy:
            return model[1](lazy.tanh(model[0](x)))
        return np.tanh(x @ weights[0].T) @ weights[1].T

    return applied


def _matrix(program, length):
    """Unsorted, with repeated places and empty rows."""
    rows, columns = program.generator().integers(length, size=(2, 3 * length))
    values, tensor = program.fresh(rows.shape, scale=0.3)
    dense = np.zeros((length, length), complex)
    np.add.at(dense, (rows, columns), values)
    kind = program.random.choice([sparse.csr_array, sparse.csc_array, sparse.coo_array])
    return dense, kind((tensor, (rows, columns)), shape=dense.shape)


def sparse_product(program, shape):
    is_left, is_turned = program.random.random() < 0.6, program.random.random() < 0.3
    pair = _matrix(program, math.prod(shape[:-1]) if is_left else shape[-1])

    def multiplied(xp, x):
        matrix, x = of(xp, pair).T if is_turned else of(xp, pair), x.reshape(-1, shape[-1])
        return xp.tanh(matrix @ x if is_left else x @ matrix).reshape(shape)

    return multiplied


def messages(program, shape):
    count, is_mean = math.prod(shape[:-1]), program.random.random() < 0.5
    edges = program.generator().integers(count, size=(2, 2 * count), dtype=np.int32)
    sources, targets = (program.tensor_of(each) for each in edges)

    def passed(xp, x):
        x = x.reshape(count, -1)
        if xp is lazy:
            combine = sparse.segment_mean if is_mean else sparse.segment_sum
            return combine(lazy.sin(x[sources]) / 2, targets, count).reshape(shape)
        totals = np.zeros(x.shape, complex)
        np.add.at(totals, edges[1], np.sin(x[edges[0]]) / 2)
        counts = np.bincount(edges[1], minlength=count).clip(1)[:, None]
        return (totals / counts if is_mean else totals).reshape(shape)

    return passed


def look_up(program, shape):
    """The gradient of the larger table is a list of rows."""
    table = program.fresh((program.random.choice([5, 3000]), shape[-1]))
    indices = program.generator().integers(len(table[0]), size=shape[-2], dtype=np.int32)
    pair = indices, program.tensor_of(indices)
    return lambda xp, x: xp.sin(x + of(xp, table)[of(xp, pair)])


def solve(program, shape):
    width, diagonal = shape[-1], program.fresh(shape[-1:])
    is_direct = program.random.random() < 0.5 or program.real != np.float64

    def solved(xp, x):
        middle, side = 4 + xp.tanh(of(xp, diagonal)), x.reshape(-1, width).mean(0)
        if xp is np:
            matrix = np.diag(middle) - np.eye(width, k=1) - np.eye(width, k=-1)
            return x / 2 + np.linalg.solve(matrix, side)
        beside = lazy.full(width - 1, -1, program.real)
        matrix = sparse.diags_array([beside, middle, beside], offsets=[-1, 0, 1])
        if is_direct:
            return x / 2 + sparse.linalg.spsolve(matrix, side)
        return x / 2 + sparse.linalg.cg(matrix, side, rtol=1e-13)[0]

    return solved


LAYERS = [writes, writes, writes, gate, norm, weak, weak, wide, wide, attention, attention]
LAYERS += [quantised, quantised, sparse_product, sparse_product, messages, look_up, solve]
LAYERS += [convolution]
