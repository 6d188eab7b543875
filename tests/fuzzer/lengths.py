"""Random programs that run at many lengths. Their values are small integers, so sums are exact.

`python -m tests.fuzzer.lengths FIRST STOP` checks a range of seeds.
"""

import sys
from random import Random

import numpy as np

import lazy
from lazy.scheduler.cache import record_of
from tests.guarded_memory import guarded_memory
from tests.verifier import verifying

DRAWN_AT = (101, 59)  # Primes, so that two axes with equal lengths are equal at all others.
MOST_ELEMENTS = 40_000
# One, primes, and multiples of the vector and block sizes with their neighbours.
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 64, 65, 97, 128, 129, 256, 257]


def along(axis, key):
    return (slice(None),) * axis + (key,)


def written(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def added_at(xp, x, indices, updates):
    x = x.copy()
    np.add.at(x, indices, updates)
    return x


def eliminated(xp, x, fresh):
    a, k = fresh((80, 80)), max(0, 78 - len(x))
    a[k + 1 :, k:] -= xp.outer(a[k + 1 :, k], a[k, k:])
    return a


def drawn_step(random, rank):
    """A function of a library, two arrays, a maker of inputs, and a length."""
    axis, order = random.randrange(rank), random.sample(range(rank), rank)
    width, pick = random.choice([1, 3, 8, 24, 64]), random.choice([slice(1, None), slice(-1), -1])
    stride = random.choice([slice(None, None, 2), slice(None, None, -1), slice(1, None, 3)])
    edge, is_new = random.choice([0, -1, slice(1, None), slice(2)]), random.random() < 0.5
    return random.choice(
        [
            lambda xp, x, y, fresh, n: x + y if x.shape == y.shape else x - fresh(x.shape[axis:]),
            lambda xp, x, y, fresh, n: xp.clip(x * fresh(x.shape[axis:]), -9, 9),
            lambda xp, x, y, fresh, n: x - x.max(axis=axis, keepdims=True),
            lambda xp, x, y, fresh, n: x - x.sum(axis=axis, keepdims=True),
            lambda xp, x, y, fresh, n: x.sum(axis=axis, keepdims=rank == 1 or is_new),
            lambda xp, x, y, fresh, n: x.sum(axis=tuple(order[:2]), keepdims=True),
            lambda xp, x, y, fresh, n: xp.round(x.mean(axis=axis, keepdims=True) * x.shape[axis]),
            lambda xp, x, y, fresh, n: x.argmax(axis=axis, keepdims=True).astype(x.dtype),
            lambda xp, x, y, fresh, n: xp.cumsum(x, axis=axis),
            lambda xp, x, y, fresh, n: x.transpose(order) * 2,
            lambda xp, x, y, fresh, n: x.reshape(*x.shape[:axis], -1),
            lambda xp, x, y, fresh, n: x[..., None] + fresh((n if is_new else width,)),
            lambda xp, x, y, fresh, n: x @ fresh((x.shape[-1], n if is_new else width)),
            lambda xp, x, y, fresh, n: xp.maximum(x @ fresh((width, x.shape[-1])).T, 0) + 1,
            lambda xp, x, y, fresh, n: x.reshape(len(x), -1).T @ fresh((len(x), width)),
            lambda xp, x, y, fresh, n: x[None] @ x[None].swapaxes(-1, -2),
            lambda xp, x, y, fresh, n: xp.concatenate([x, x[along(axis, slice(1))] + 1], axis),
            lambda xp, x, y, fresh, n: xp.concatenate([fresh(x.shape), x], axis),
            lambda xp, x, y, fresh, n: xp.concatenate([x, fresh((n, *x.shape[1:]))]),
            lambda xp, x, y, fresh, n: xp.atleast_1d(x[along(axis, pick)]) + 1,
            lambda xp, x, y, fresh, n: x[along(axis, stride)],
            lambda xp, x, y, fresh, n: x + fresh((300, *x.shape[1:]))[width : width + len(x)],
            lambda xp, x, y, fresh, n: xp.roll(x, 1, axis),
            lambda xp, x, y, fresh, n: xp.pad(x, 1),
            lambda xp, x, y, fresh, n: xp.tril(x[None]),
            lambda xp, x, y, fresh, n: xp.sort(x, axis=axis),
            lambda xp, x, y, fresh, n: x[fresh((n,), len(x))],
            lambda xp, x, y, fresh, n: added_at(xp, x, fresh((n,), len(x)), fresh(x.shape[1:])),
            lambda xp, x, y, fresh, n: written(x, along(axis, edge), 3),
            lambda xp, x, y, fresh, n: written(fresh((300, *x.shape[1:])), slice(len(x)), x),
            lambda xp, x, y, fresh, n: eliminated(xp, x, fresh),
        ]
    )


class Program:
    def __init__(self, seed):
        random = Random(seed)
        self.dtype = random.choice([np.float32, np.float64, np.int64])
        self.axes = random.sample(
            ["first", "second", random.choice([2, 5, 16, 40])], random.randint(1, 3)
        )
        self.steps, values = [], None
        for _ in range(random.randint(2, 7)):
            values = values or self.run(np, DRAWN_AT)
            x, y = (
                random.choice([-1, -1, random.randrange(len(values))]),
                random.randrange(len(values)),
            )
            self.steps.append((drawn_step(random, values[x].ndim), x, y, random.randrange(2)))
            if not (longer := self.expected(DRAWN_AT, MOST_ELEMENTS)):
                self.steps.pop()
            values = longer or values
        self.kept = [n for n in range(1, len(self.steps)) if random.random() < 0.25] + [-1]

    def run(self, xp, lengths, most=np.inf):
        generator = np.random.default_rng(lengths)

        def fresh(shape, below=None):
            if below:
                return xp.asarray(generator.integers(below, size=shape))
            return xp.asarray(generator.integers(-3, 4, shape).astype(self.dtype))

        named = dict(zip(("first", "second"), lengths, strict=True))
        values = [fresh([named.get(each, each) for each in self.axes])]
        for step, x, y, which in self.steps:
            values.append(step(xp, values[x], values[y], fresh, lengths[which]))
            if values[-1].size > most:
                raise ValueError("too large")
        return values

    def expected(self, lengths, most):
        """None if NumPy refuses these lengths, or a sum might round."""
        try:
            values = self.run(np, lengths, most)
        except (ValueError, IndexError):
            return None
        return values if all(abs(each).max(initial=0) < 3000 for each in values) else None


def check(seed, count=8):
    """Runs a program at so many lengths. Gives how many of the runs were compared."""
    program, random, compared = Program(seed), Random(seed), 0
    second = random.choice([None, None, "same", 24])
    record_of.cache_clear()
    for first in random.sample(LENGTHS, count):
        lengths = first, {None: random.choice(LENGTHS), "same": first}.get(second, second)
        if expected := program.expected(lengths, 8 * MOST_ELEMENTS):
            with lazy.use_device("cpu"), guarded_memory():
                values = program.run(lazy, lengths)
                values = [values[n] for n in program.kept]  # The rest may be donated.
                lazy.realize(values)
                for number, value in zip(program.kept, values, strict=True):
                    message = f"seed {seed}, lengths {lengths}"
                    np.testing.assert_array_equal(value.numpy(), expected[number], message)
            compared += 1
    return compared


if __name__ == "__main__":
    with verifying():
        for each in range(*map(int, sys.argv[1:])):
            print(each, check(each), flush=True)
