"""Random array programs, run side by side in NumPy and in lazy.

Every step is exact in any order of evaluation, so the two must agree to the last bit.
"""

import math
import operator

import ml_dtypes
import numpy as np

import lazy
from tests.guarded_memory import guarded_memory

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
DTYPES = [np.dtype(each) for each in [*FLOATS, *INTEGERS, np.bool_]]
# Around the widths of vectors, and long enough for several threads and for split reductions.
LENGTHS = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 31, 33, 64, 67, 130, 259, 1024, 4099, 70001]
MOST_ELEMENTS = 300_000


def is_float(dtype):
    return dtype in FLOATS


class Program:
    def __init__(self, random, dtypes=DTYPES):
        self.random, self.dtypes = random, dtypes
        self.values, self.log = [], []
        with np.errstate(all="ignore"):
            self.add("input", *self.fresh(self.shape(), self.dtype()))
            for _ in range(random.randint(1, 10)):
                random.choice(STEPS)(self, *self.pick())

    def check(self):
        chosen = [self.values[-1], *(each for each in self.values if self.random.random() < 0.2)]
        with guarded_memory():
            lazy.realize([tensor for _, tensor in chosen])
        for array, tensor in chosen:
            actual, story = tensor.numpy(), "\n".join(self.log)
            assert (actual.shape, actual.dtype) == (array.shape, array.dtype), story
            if is_float(array.dtype):
                actual, array = actual.astype(np.float64), array.astype(np.float64)
            np.testing.assert_array_equal(actual, array, err_msg=story)

    def add(self, description, array, tensor):
        if np.size(array) <= MOST_ELEMENTS:
            self.values.append((np.asarray(array), tensor))
            self.log.append(f"{description} -> {array.dtype}{list(array.shape)}")

    def both(self, description, function, *pairs):
        """Adds `function(xp, *operands)` for NumPy and for lazy."""
        arrays, tensors = zip(*pairs, strict=True)
        self.add(description, np.asarray(function(np, *arrays)), function(lazy, *tensors))

    def pick(self):
        return self.values[-1] if self.random.random() < 0.7 else self.random.choice(self.values)

    def dtype(self):
        common = self.random.random() < 0.4
        return np.dtype(np.float32) if common else self.random.choice(self.dtypes)

    def shape(self, most=MOST_ELEMENTS):
        shape = []
        for _ in range(self.random.choice([0, 1, 2, 2, 2, 3, 3, 4])):
            fitting = [length for length in LENGTHS if length * math.prod(shape) <= most]
            shape.append(0 if self.random.random() < 0.02 else self.random.choice(fitting or [1]))
        self.random.shuffle(shape)
        return tuple(shape) if math.prod(filter(None, shape)) <= most else (0, 3)

    def generator(self):
        return np.random.default_rng(self.random.randrange(1000))

    def fresh(self, shape, dtype):
        generator = self.generator()
        if is_float(dtype):
            array = np.asarray(generator.normal(0, 4, shape))
            if self.random.random() < 0.2:
                special = generator.choice([np.nan, np.inf, -np.inf, 0.0], shape)
                array = np.where(generator.random(shape) < 0.03, special, array)
        else:
            limit = 2 if dtype == np.bool_ else self.random.choice([5, 100, 2**62])
            array = np.asarray(generator.integers(0 if limit == 2 else -limit, limit, shape))
        array = array.astype(dtype)
        return array, lazy.asarray(array)

    def partner(self, array):
        """An earlier or a new value that broadcasts with the array, in its dtype."""
        fitting = [pair for pair in self.values if _broadcasts(pair[0].shape, array.shape)]
        if self.random.random() < 0.6:
            return converted(self.random.choice(fitting), array.dtype)
        shape = [1 if self.random.random() < 0.3 else length for length in array.shape]
        return self.fresh(shape[self.random.randint(0, len(shape)) :], array.dtype)

    def key(self, shape, arrays):
        entries, rows = [], self.shape(most=40)[:2]
        for length in shape:
            kind = self.random.random()
            if length and arrays and kind < 0.4:
                entries.append(self.generator().integers(-length, length, rows))
            elif length and kind < 0.5:
                entries.append(self.random.randrange(-length, length))
            elif kind < 0.75:
                entries.append(slice(None))
            else:
                low, high = sorted(self.random.randint(0, length) for _ in range(2))
                step = self.random.choice([1, 1, 1, 2, 3, -1, -2])
                entries.append(
                    slice(low, high + 1, step) if step > 0 else slice(high, low or None, step)
                )
            if self.random.random() < 0.1:
                entries.append(None)
        return tuple(entries)


def _broadcasts(first, second):
    try:
        return math.prod(np.broadcast_shapes(first, second)) <= MOST_ELEMENTS
    except ValueError:
        return False


def converted(pair, dtype):
    """NumPy defines a float's cast to an integer only within that integer's range."""

    def convert(xp, x):
        if is_float(x.dtype) and dtype in INTEGERS:
            x = xp.clip(xp.where(x == x, x, xp.zeros_like(x)).astype(np.float64), 0, 100)
        return x.astype(dtype)

    return np.asarray(convert(np, pair[0])), convert(lazy, pair[1])


def small_whole(pair):
    """Floats that sum exactly in any order."""
    dtype = pair[0].dtype
    if not is_float(dtype):
        return pair
    return tuple((x % 5 - 2).astype(dtype) for x in converted(pair, np.dtype(np.int32)))


def unary(program, array, tensor):
    names = ["abs", "logical_not"] if array.dtype == np.bool_ else ["abs", "negative", "square"]
    names += ["sqrt", "floor", "ceil", "reciprocal", "isnan"] if is_float(array.dtype) else []
    name = program.random.choice(names)
    program.both(name, lambda xp, x: getattr(xp, name)(x), (array, tensor))


def binary(program, array, tensor):
    choices = [
        operator.add,
        operator.mul,
        operator.lt,
        operator.ge,
        operator.eq,
        "maximum",
        "minimum",
    ]
    if array.dtype != np.bool_:
        choices += [operator.sub, operator.add, operator.mul]
    if is_float(array.dtype):
        choices += [operator.truediv]
    else:
        choices += [operator.and_, operator.or_, operator.xor]
    if array.dtype in [*INTEGERS, np.float32, np.float64]:
        choices += [operator.floordiv, operator.mod]
    if array.dtype in INTEGERS:
        choices += [operator.lshift, operator.rshift]
    choice = program.random.choice(choices)

    def compute(xp, a, b):
        if choice is operator.floordiv and xp is np and is_float(a.dtype):
            return np.where(np.isinf(a) | np.isinf(b), a / b, a // b)  # As the Array API prefers.
        return _one_zero(xp, getattr(xp, choice)(a, b)) if isinstance(choice, str) else choice(a, b)

    program.both(str(choice), compute, (array, tensor), program.partner(array))


def _one_zero(xp, x):
    """Which of 0.0 and -0.0 a maximum or a sum gives is not defined."""
    return x + xp.zeros_like(x) if is_float(x.dtype) else x


def cast(program, array, tensor):
    program.add("cast", *converted((array, tensor), program.dtype()))


def select(program, array, tensor):
    other = program.partner(array)
    program.both("where", lambda xp, a, b: xp.where(a < b, a, b), (array, tensor), other)


def reduce(program, array, tensor):
    random = program.random
    axes = tuple(axis for axis in range(array.ndim) if random.random() < 0.5)
    names = ["sum", "sum", "any", "all"] + (["prod"] if array.dtype in INTEGERS else [])
    if all(array.shape[axis] for axis in axes):
        names += ["max", "min"] + (["argmax", "argmin"] if len(axes) == 1 else [])
    name, keepdims = random.choice(names), random.random() < 0.7
    axis = axes[0] if name.startswith("arg") else axes
    pair = small_whole((array, tensor)) if name == "sum" else (array, tensor)

    def compute(xp, x):
        if xp is np and is_float(x.dtype):
            result = getattr(np, name)(x.astype(np.float64), axis, keepdims=keepdims)
            return _one_zero(np, result.astype(x.dtype) if is_float(result.dtype) else result)
        return _one_zero(xp, getattr(xp, name)(x, axis, keepdims=keepdims))

    program.both(f"{name} {axis}", compute, pair)


def cumsum(program, array, tensor):
    if array.ndim and array.dtype not in FLOATS[2:]:
        axis = program.random.randrange(array.ndim)
        program.both(f"cumsum {axis}", lambda xp, x: x.cumsum(axis), small_whole((array, tensor)))


def reshape(program, array, tensor):
    left, shape = array.size, []
    for _ in range(program.random.randint(0, 3)):
        shape.append(program.random.choice([n for n in range(1, 70) if left % n == 0]))
        left //= shape[-1]
    shape.insert(program.random.randint(0, len(shape)), left)
    program.both("reshape", lambda xp, x: x.reshape(shape), (array, tensor))


def transpose(program, array, tensor):
    order = program.random.sample(range(array.ndim), array.ndim)
    program.both(f"transpose {order}", lambda xp, x: x.transpose(order), (array, tensor))


def broadcast(program, array, tensor):
    axis = program.random.randint(0, array.ndim)
    shape = (*array.shape[:axis], program.random.choice(LENGTHS[:14]), *array.shape[axis:])
    if array.ndim < 5:
        program.both(
            "broadcast",
            lambda xp, x: xp.broadcast_to(xp.expand_dims(x, axis), shape),
            (array, tensor),
        )


def index(program, array, tensor):
    key = program.key(array.shape, arrays=program.random.random() < 0.4)
    if array.ndim < 5:
        program.both(f"index {key}", lambda xp, x: x[key], (array, tensor))


def assign(program, array, tensor):
    key = program.key(array.shape, arrays=program.random.random() < 0.4)
    shape = array[key].shape
    if math.prod(shape) > MOST_ELEMENTS:
        return
    fitting = [pair for pair in program.values if pair[0].shape == shape]
    value = program.random.choice([*fitting, program.fresh(shape[1:], array.dtype)])
    adds = array.dtype in [*INTEGERS, np.float32, np.float64] and program.random.random() < 0.4

    def compute(xp, x, v):
        x = xp.asarray(x).copy()
        if adds and xp is lazy:
            return lazy.scatter_add(x, key, v)
        if adds:
            places = np.arange(x.size).reshape(x.shape)[key]
            np.add.at(x.reshape(-1), np.ravel(places), np.broadcast_to(v, shape).ravel())
        else:
            x[key] = v
        return x

    description = f"{'add at' if adds else 'assign'} {key}"
    program.both(description, compute, (array, tensor), converted(value, array.dtype))


def concat(program, array, tensor):
    if array.ndim:
        axis = program.random.randrange(array.ndim)
        shape = (*array.shape[:axis], program.random.randint(0, 20), *array.shape[axis + 1 :])
        other = program.fresh(shape, array.dtype) if math.prod(shape) < MOST_ELEMENTS else None
        count = program.random.choice([2, 2, 3, 11])
        pieces = program.random.choices([(array, tensor), other or (array, tensor)], k=count)
        program.both(f"concat {axis}", lambda xp, *xs: xp.concat(xs, axis=axis), *pieces)


def pad(program, array, tensor):
    widths = [program.random.choices([0, 0, 1, 3], k=2) for _ in array.shape]
    if array.ndim:
        program.both(
            f"pad {widths}", lambda xp, x: xp.pad(x, widths, constant_values=1), (array, tensor)
        )


def matmul(program, array, tensor):
    columns = program.random.choice(LENGTHS[:16])
    if array.ndim and array.shape[-1] * columns < MOST_ELEMENTS:
        other = small_whole(program.fresh((columns, array.shape[-1]), array.dtype))

        def compute(xp, a, b):
            if xp is np and is_float(a.dtype):
                return _one_zero(
                    np, (a.astype(np.float64) @ b.astype(np.float64).T).astype(a.dtype)
                )
            return _one_zero(xp, a @ b.T)

        program.both("matmul", compute, small_whole((array, tensor)), other)


STEPS = [
    unary,
    cast,
    select,
    cumsum,
    reshape,
    transpose,
    broadcast,
    assign,
    concat,
    pad,
    matmul,
]
STEPS += [binary] * 5 + [reduce] * 4 + [index] * 2 + [reshape, transpose]
