"""Layers that run other layers: loops, branches and transforms. NumPy runs them as Python."""

import numpy as np

import lazy
from tests.fuzzer.layers import LAYERS, of, zeros


def drawn_layer(program, shape, depth=0):
    """Its function, and its name for the log."""
    random = program.random
    if random.random() >= [0.55, 0.15, 0][depth]:
        make = random.choice(LAYERS)
        return make(program, shape), make.__name__
    names = []

    def body(shape):
        count = random.randint(1, 2)
        parts, called = zip(
            *(drawn_layer(program, shape, depth + 1) for _ in range(count)), strict=True
        )
        names.extend(called)

        def composed(xp, x):
            for part in parts:
                x = part(xp, x)
            return x

        return composed

    make = random.choice(LOOPS)
    function = make(program, shape, body, random.choice([1, 2, 3] if depth else [1, 2, 3, 5, 12]))
    return function, f"{make.__name__}({', '.join(names)})"


def _scan(xp, step, carry, xs, reverse):
    if xp is lazy:
        return lazy.scan(step, carry, xs, reverse=reverse)
    ys = [None] * len(xs)
    for turn in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[turn] = step(carry, xs[turn])
    return carry, np.stack(ys)


def scan(program, shape, body, turns):
    """One carry begins weak."""
    inner, xs = body(shape), program.fresh((turns, shape[-1]))
    reverse = program.random.random() < 0.3

    def scanned(xp, x):
        def step(carry, entry):
            y = inner(xp, carry[0] / 2 + entry)
            return (y, carry[1] / 2 + y.mean(-1, keepdims=True)), y.mean(-2)

        (x, total), ys = _scan(xp, step, (x, zeros(xp, (*shape[:-1], 1))), of(xp, xs), reverse)
        return x + total / 2 + ys.mean(0)[..., None, :]

    return scanned


def recurrence(program, shape, body, turns):
    """It has a turn for each row, and so its length changes."""
    state = (*shape[:-2], 2, shape[-1])
    inner, reverse = body(state), program.random.random() < 0.3

    def scanned(xp, x):
        def step(carry, row):
            carry = xp.tanh(inner(xp, carry) / 4 + row[..., None, :])
            return carry, carry[..., -1, :]

        start = xp.zeros(state, x.dtype)
        return xp.moveaxis(_scan(xp, step, start, xp.moveaxis(x, -2, 0), reverse)[1], 0, -2)

    return scanned


def fori_loop(program, shape, body, turns):
    """It writes by the turn, to its carry and to an array from outside."""
    inner = body(shape)

    def looped(xp, x):
        means = xp.zeros((turns, shape[-1]), x.dtype)

        def step(turn, y):
            y = inner(xp, y) / 2
            means[turn] = y.reshape(-1, shape[-1]).mean(0)
            y[..., turn % shape[-1]] += x[..., 0]
            return y

        y = x
        for turn in range(turns) if xp is np else ():
            y = step(turn, y)
        return (y if xp is np else lazy.fori_loop(0, turns, step, x)) + means.mean(0)

    return looped


def while_loop(program, shape, body, turns):
    inner, count = body(shape), program.tensor_of(np.array(turns - 1, np.int32))

    def looped(xp, x):
        def step(state):
            return state[0] - 1, (state[1] + inner(xp, state[1])) / 2

        if xp is lazy:
            return lazy.while_loop(lambda state: state[0] > 0, step, (count, x))[1]
        state = turns - 1, x.copy()
        while state[0] > 0:
            state = step(state)
        return state[1]

    return looped


def switch(program, shape, body, turns):
    branches, chosen = [body(shape), body(shape)], program.random.randrange(2)
    index = program.tensor_of(np.array(chosen, np.int32))

    def branched(xp, x):
        if xp is np:
            return branches[chosen](np, x)
        return lazy.switch(index, [lambda x, each=each: each(lazy, x) for each in branches], x)

    return branched


def plain_loop(program, shape, body, turns):
    inner = body(shape)

    def looped(xp, x):
        x = x.copy()
        for turn in range(turns):
            x[..., 1:] = (x[..., :-1] + inner(xp, x)[..., 1:]) / (2 + turn / 8)
        return x

    return looped


def checkpoint(program, shape, body, turns):
    inner = body(shape)
    return lambda xp, x: inner(np, x) if xp is np else lazy.checkpoint(lambda x: inner(lazy, x))(x)


def vmap(program, shape, body, turns):
    inner = body(shape)

    def mapped(xp, x):
        if xp is np:
            return (inner(np, x) + inner(np, x[::-1])) / 2
        return lazy.vmap(lambda each: inner(lazy, each))(lazy.stack([x, x[::-1]])).mean(0)

    return mapped


LOOPS = [scan, scan, recurrence, fori_loop, while_loop, switch, plain_loop, checkpoint, vmap]
