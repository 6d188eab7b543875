"""Random programs of views and writes, run on several libraries in step."""

import itertools
import math
import operator

import numpy as np

IN_PLACE = (operator.iadd, operator.isub, operator.imul)


def draw_slice(random, length):
    start, stop = sorted(random.integers(length + 1, size=2).tolist())
    step = int(random.choice([1, 1, 1, 2, 3, -1, -2]))
    if random.random() < 0.3 or start == stop:
        return slice(None, None, step)
    return (
        slice(start, stop, step)
        if step > 0
        else slice(stop - 1, start - 1 if start else None, step)
    )


def draw_basic_key(random, shape):
    key = []
    for length in shape[: random.integers(len(shape) + 1)]:
        key += [None] * (random.random() < 0.1 and len(shape) < 4)
        key.append(
            int(random.integers(-length, length))
            if random.random() < 0.25
            else draw_slice(random, length)
        )
    return (*key, ...)


def draw_key(random, shape):
    """Indices never repeat, since PyTorch does not say which write then counts."""
    kind = random.random()
    if kind < 0.6 or not shape:
        return draw_basic_key(random, shape)
    if kind < 0.75:
        return (random.random(shape) < 0.4,)
    axis = random.integers(len(shape))
    chosen = random.permutation(shape[axis])[: random.integers(1, shape[axis] + 1)]
    return (*(draw_slice(random, length) for length in shape[:axis]), chosen)


def draw_shape(random, size):
    shape = []
    for _ in range(random.integers(3)):
        shape.append(int(random.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


def draw_view(random, x):
    """A function that gives a view, or a copy where NumPy's strides allow no view."""
    kind = random.random()
    if kind < 0.45:
        return operator.itemgetter(draw_basic_key(random, x.shape))
    if kind < 0.65:
        order = tuple(random.permutation(x.ndim).tolist())
        return lambda each: np.transpose(each, order)
    if kind < 0.9 or not x.ndim:
        return operator.methodcaller("reshape", draw_shape(random, x.size))
    if kind < 0.95:
        return operator.methodcaller("ravel")
    return operator.attrgetter(random.choice(["real", "imag"]) if x.dtype.kind == "c" else "T")


def draw_source(random, arrays, shape):
    """A function that finds a value of this shape among the arrays, often in the target's base."""
    number = int(random.integers(len(arrays)))
    x = arrays[number]
    if x.ndim == len(shape) and all(map(operator.ge, x.shape, shape)):
        starts = [
            int(random.integers(1 + have - want)) for have, want in zip(x.shape, shape, strict=True)
        ]
        key = tuple(slice(start, start + n) for start, n in zip(starts, shape, strict=True))
        return number, operator.itemgetter((*key, ...))
    places = random.integers(x.size, size=math.prod(shape))
    return number, lambda each: each.reshape(-1)[places].reshape(shape)


def draw_statement(random, arrays):
    """A function that changes a list of arrays. It is drawn to fit NumPy's."""
    target, kind = int(random.integers(len(arrays))), random.random()
    x = arrays[target]
    if kind < 0.35:
        view = draw_view(random, x)
        return lambda xs: xs.append(view(xs[target]))
    if kind < 0.45 and len(arrays) > 2:  # Views outlive their base, and one another.
        return lambda xs: xs.pop(target)
    if kind < 0.5:
        return lambda xs: xs.append(xs[target].copy())

    key = draw_key(random, x.shape)
    shape = x[key].shape
    if not math.prod(shape):
        return lambda xs: None
    number, source = draw_source(random, arrays, shape)
    constant = int(random.integers(-3, 4))
    if random.random() < 0.25 or not np.can_cast(arrays[number].dtype, x.dtype, "same_kind"):
        source = lambda _: constant  # noqa: E731
    form, combine = random.random(), IN_PLACE[random.integers(len(IN_PLACE))]
    is_basic = key[-1] is ...

    def write(xs):
        value = source(xs[number])
        if isinstance(value, np.ndarray):  # NumPy misses the overlap under a mask or a step.
            value = value.copy()
        if form < 0.4:
            xs[target][key] = value
        elif form < 0.75:
            xs[target][key] = combine(xs[target][key], value)
        elif is_basic:
            np.subtract(value, xs[target][key], out=xs[target][key])
        else:
            np.add.at(xs[target], key, value * 1)

    return write


def draw_program(random, arrays, length):
    """Statements, each of which has been run on the arrays by the time that it is given."""
    for _ in itertools.repeat(None, length):
        statement = draw_statement(random, arrays)
        statement(arrays)
        yield statement
