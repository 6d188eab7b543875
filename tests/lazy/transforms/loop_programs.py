"""Programs with loops and branches, which run here and, by Python's own, in PyTorch."""

from types import SimpleNamespace

import lazy
from tests.oracles import normal
from tests.pytorch import torch


def python_scan(f, carry, xs=None, length=None, reverse=False):
    order = range(len(lazy.trees.leaves(xs)[0]) if length is None else length)
    ys = {}
    for n in reversed(order) if reverse else order:
        carry, ys[n] = f(carry, lazy.trees.map_leaves(lambda x, n=n: x[n], xs))
    columns = zip(*(lazy.trees.leaves(ys[n]) for n in order), strict=True)
    return carry, lazy.trees.with_leaves(ys[0], map(torch.stack, columns))


def python_while_loop(holds, body, value):
    while holds(value):
        value = body(value)
    return value


def python_fori_loop(lower, upper, body, value):
    for n in range(lower, upper):
        value = body(n, value)
    return value


TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("tanh", "sin", "sqrt", "exp", "where", "linalg")},
    eye=torch.eye,
    zeros_like=torch.zeros_like,
    copy=torch.clone,
    checkpoint=lambda f: f,
    scan=python_scan,
    while_loop=python_while_loop,
    fori_loop=python_fori_loop,
    cond=lambda pred, yes, no, *operands: (yes if pred else no)(*operands),
    switch=lambda n, branches, *operands: branches[min(max(n, 0), len(branches) - 1)](*operands),
)

PROGRAMS = {}


def on_shapes(*shapes):
    def register(program):
        PROGRAMS[program.__name__] = program, shapes
        return program

    return register


def inputs_for(name, *batch):
    return [0.5 * normal(*batch, *shape, seed=n) for n, shape in enumerate(PROGRAMS[name][1])]


@on_shapes((2, 5), (6, 2, 3), (5, 5), (3, 5), (5,))
def recurrence(xp, h, xs, recall, admit, bias):
    def step(h, x):
        h = xp.tanh(h @ recall.T + x @ admit + bias)
        return h, {"hidden": h, "size": (h * h).sum()}

    return xp.scan(step, h, xs)


@on_shapes((4,), (5, 4), (5,))
def backwards(xp, first, xs, scales):
    def step(carry, x):
        old, new = carry
        return (new, xp.sin(old * x[0]) + new * x[1]), old

    return xp.scan(step, (first, xp.zeros_like(first)), (xs, scales), reverse=True)


@on_shapes((7, 9), (5, 7))
def wave(xp, u, speed):
    def step(carry, _):
        before, now = carry
        bend = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        after = 2 * now - before
        after[1:-1, 1:-1] += 0.3 * speed**2 * bend
        return (now, after), now[3, 4]

    return xp.scan(step, (u, u), length=11)


@on_shapes((6, 3), (6, 3))
def indexed(xp, xs, out):
    def step(i, out):
        out = xp.copy(out)
        out[i] = xp.sin(xp.copy(out[i - 1])) * xs[i]
        return out

    return xp.fori_loop(1, 6, step, out)


@on_shapes((3,), (3,), (4, 3))
def unchanged_and_detached(xp, x, weight, xs):
    def step(carry, entry):
        x, weight = carry
        return (xp.sin(x * weight) + x.detach() * entry, weight), (weight * 2).detach()

    return xp.scan(step, (x, weight), xs)


@on_shapes((3,), (4, 2, 3), (3,))
def nested(xp, x, xs, weight):
    def inner(x, entry):
        return xp.sin(x * weight + entry), x

    def outer(x, entries):
        x, seen = xp.scan(inner, x, entries)
        return xp.cond(x.sum() > 0, lambda: x * weight, lambda: xp.tanh(x)), seen.sum(0)

    return xp.scan(outer, x, xs)


@on_shapes((3,), (4, 3), (3, 3))
def checkpointed(xp, x, xs, weight):
    return xp.scan(xp.checkpoint(lambda x, entry: (xp.tanh(weight @ x + entry), x)), x, xs)


@on_shapes((3,), (4, 3), (3, 3))
def solving(xp, x, xs, root):
    def step(x, entry):
        matrix = root @ root.T + xp.eye(3) * (2 + x @ x)
        return xp.linalg.solve(matrix, x + entry), None

    return xp.scan(step, x, xs)[0]


@on_shapes((4,), (4,))
def growing(xp, x, rate):
    def step(carry):
        return carry[0] + 1, carry[1] * (1.2 + rate * rate) + 0.01 * xp.sin(carry[1])

    return xp.while_loop(lambda carry: (carry[1] ** 2).sum() < 30, step, (0, x))[1]


@on_shapes((3,), (3,))
def triangular(xp, x, rate):
    def row(i, x):
        return xp.fori_loop(0, 3 * i, lambda _, x: xp.sin(x) + 0.2 * rate, x) * rate

    return xp.fori_loop(0, 3, row, x)


@on_shapes((4,), (4,))
def guarded_root(xp, x, y):
    total = x.sum()
    return xp.cond(total > 0, lambda x: xp.sqrt(total) * x * y, lambda x: xp.sqrt(-total) + x, x)


@on_shapes((4,), (4,))
def switching(xp, x, y):
    branches = [lambda x: (x, y), lambda x: (x * y, x.detach()), lambda x: (xp.exp(x), y * y)]
    return xp.switch((x > 0).sum() - 1, branches, x)
