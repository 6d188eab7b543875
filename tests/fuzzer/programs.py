"""Programs that are drawn a step at a time, so that a step can be taken out of one that fails."""

import math
from random import Random

import numpy as np

import lazy
from tests import random_programs as exact


class Exact(exact.Program):
    """Of every dtype. Its results must match to the last bit."""

    steps = exact.STEPS

    def __init__(self, seeds, most, tensor_of):
        """`tensor_of` gives the tensor for each new input array."""
        self.most, self.dtypes, self.tensor_of = most, exact.DTYPES, tensor_of
        self.values, self.log, self.models, self.random = [], [], [], Random(seeds[0])
        with np.errstate(all="ignore"):
            self.add("input", *self.fresh(self.shape(), self.dtype()))
            for seed in seeds[1:]:
                self.random = Random(seed)
                self.random.choice(self.steps)(self, *self.pick())
        self.random = Random(seeds[0] + 1)

    def shape(self, most=math.inf):
        return super().shape(min(most, self.most))

    def fresh(self, shape, dtype):
        array = super().fresh(shape, dtype)[0]
        return array, self.tensor_of(array)

    def results(self):
        """Pairs of what NumPy gave and a tensor."""
        return [self.values[-1], *(each for each in self.values if self.random.random() < 0.2)]

    def compare(self, expected, actual):
        for array, result in zip(expected, actual, strict=True):
            assert (result.shape, result.dtype) == (array.shape, array.dtype)
            if exact.is_float(array.dtype):
                result, array = result.astype(np.float64), array.astype(np.float64)
            np.testing.assert_array_equal(result, array)


STEP = 1e-30  # Of the imaginary part, which then carries a derivative with no rounding of its own.


class Smooth(Exact):
    """Has a gradient. NumPy runs it on complex numbers, which gives the slope in one direction."""

    def __init__(self, seeds, most, tensor_of):
        self.inputs = []
        is_precise = seeds[0] % 3 and "webgpu" not in lazy.zeros(()).device  # It has no such exp.
        self.real = np.dtype("float64" if is_precise else "float32")
        super().__init__(seeds, most, tensor_of)

    def dtype(self):
        return self.real

    def shape(self, most=math.inf):
        if most == math.inf and self.most > 20_000 and self.random.random() < 0.7:
            batch = self.random.choice([(1200,), (1009,), (8, 130), (3, 4, 64), (259,)])
            return (*batch, self.random.choice([16, 31, 64]))
        return tuple(max(1, length) for length in super().shape(most))

    def fresh(self, shape, dtype=None, scale=1):
        value, direction = (scale * self.generator().normal(size=(2, *shape))).astype(self.real)
        tensor = lazy.Tensor(self.tensor_of(np.asarray(value)), requires_grad=True)
        self.inputs.append((tensor, direction))
        return np.asarray(value + STEP * 1j * np.float64(direction), np.complex128), tensor

    def partner(self, array):
        fitting = [pair for pair in self.values if exact._broadcasts(pair[0].shape, array.shape)]
        if self.random.random() < 0.7:
            return self.random.choice(fitting)
        return self.fresh(array.shape[self.random.randint(0, array.ndim) :])

    def results(self):
        chosen, expected, loss = super().results(), 0, 0
        self.size = self.size_of_slope = 0
        for array, tensor in chosen:
            expected, loss = expected + np.sin(array).sum(), loss + lazy.sin(tensor).sum()
            self.size += (1 + abs(array.real)).sum()
            self.size_of_slope += abs(array.imag).sum() / STEP
        loss.backward()
        leaves = [leaf for leaf, _ in self.inputs]
        self.directions = [each for leaf, each in self.inputs if leaf.grad is not None]
        gradients = [leaf.grad for leaf in leaves if leaf.grad is not None]
        self.inputs = []
        for leaf in leaves:
            leaf.grad = None
        return [(expected, loss), *((None, each) for each in gradients)]

    def compare(self, expected, actual):
        tolerance = 1e-10 if self.real == np.float64 else 2e-5
        terms = [np.float64(g) * d for g, d in zip(actual[1:], self.directions, strict=True)]
        slope, size = (sum(pick(each).sum() for each in terms) for pick in (np.asarray, abs))
        size += self.size_of_slope + 1
        np.testing.assert_allclose(actual[0], np.real(expected[0]), 0, tolerance * (self.size + 1))
        np.testing.assert_allclose(slope, np.imag(expected[0]) / STEP, 0, tolerance * size)


class Complex(Smooth):
    """Moves, adds and multiplies complex numbers, which kernels take as pairs of floats."""

    def fresh(self, shape, dtype=None, scale=1):
        real, imag = (scale * self.generator().normal(size=(2, *shape))).astype(self.real)
        array = np.asarray(real + 1j * imag)
        return array.astype(np.complex128), self.tensor_of(array)

    results = Exact.results

    def compare(self, expected, actual):
        tolerance = 1e-10 if self.real == np.float64 else 1e-4
        for array, result in zip(expected, actual, strict=True):
            assert (result.shape, result.dtype) == (array.shape, np.result_type(self.real, 1j))
            np.testing.assert_allclose(result, array, 0, tolerance * abs(array).max(initial=1))


def mix_parts(program, *pair):
    name, function = program.random.choice(
        [
            ("multiply", lambda xp, a, b: a * b / 2),
            ("conjugate", lambda xp, a, b: a - xp.conj(b)),
            ("swap", lambda xp, a, b: a.imag + 1j * b.real),
            ("centre", lambda xp, a, b: b - a.sum() / (1 + a.size)),
        ]
    )
    program.both(name, function, pair, program.partner(pair[0]))


def _real(xp, x):
    return x.real if xp is np else x


def curve(program, *pair):
    name, function = program.random.choice(
        [
            ("tanh", lambda xp, x: xp.tanh(x)),
            ("bump", lambda xp, x: xp.exp(-x * x / 4)),
            ("swish", lambda xp, x: x * (1 + xp.tanh(x / 2)) / 2),
            ("root", lambda xp, x: xp.sqrt(x * x + 1) - xp.log(x * x + 2)),
            ("ramp", lambda xp, x: xp.where(_real(xp, x) > 0, x * x / (1 + x * x), 0)),
        ]
    )
    program.both(name, function, pair)


def combine(program, *pair):
    name, function = program.random.choice(
        [
            ("add", lambda xp, a, b: a + b),
            ("subtract", lambda xp, a, b: a - b * 0.5),
            ("gate", lambda xp, a, b: a * xp.tanh(b)),
            ("divide", lambda xp, a, b: a / (b * b + 1)),
        ]
    )
    program.both(name, function, pair, program.partner(pair[0]))


def normalise(program, array, tensor):
    if array.ndim and array.size:
        axis = program.random.choice([-1, -1, *range(array.ndim)])

        def softmax(xp, x):
            weights = xp.exp(x - _real(xp, x).max(axis, keepdims=True))
            return weights / weights.sum(axis, keepdims=True)

        def standardise(xp, x):
            centred = x - x.mean(axis, keepdims=True)
            return centred / xp.sqrt((centred * centred).mean(axis, keepdims=True) + 0.5)

        def mean(xp, x):
            return x.mean(axis, keepdims=True)

        def running_mean(xp, x):
            return x.cumsum(axis) / x.shape[axis]

        function = program.random.choice([softmax, standardise, mean, running_mean])
        program.both(f"{function.__name__} {axis}", function, (array, tensor))


def layer(program, array, tensor):
    columns = program.random.choice([3, 16, 33, 64, 130])
    if array.ndim and array.size and array.shape[-1] < 2000:
        weight = program.fresh((array.shape[-1], columns), scale=array.shape[-1] ** -0.5)
        program.both("layer", lambda xp, x, w: x @ w, (array, tensor), weight)


def quantised_layer(program, array, tensor):
    """Its frozen weight is large enough to be decoded inside the matmul."""
    if not (array.ndim and 0 < array.size < 100_000 and 7 < array.shape[-1] < 2000):
        return
    depth, is_transposed = array.shape[-1], program.random.random() < 0.5
    columns = min(20_000 // depth + program.random.randint(8, 40), 2_000_000 * depth // array.size)
    shape = (columns, depth) if is_transposed else (depth, columns)
    codes = program.generator().integers(-8, 8, shape, np.int8)
    scales = (program.generator().normal(size=(shape[0], 1)) / 4 / depth**0.5).astype(program.real)

    def applied(xp, x, codes, scales):
        weight = codes.astype(scales.dtype) * scales
        return x @ (weight.T if is_transposed else weight)

    frozen = [(each, program.tensor_of(each)) for each in (codes, scales)]
    program.both(f"quantised layer {shape}", applied, (array, tensor), *frozen)


def attend(program, array, tensor):
    def mixed(xp, x):
        return xp.tanh(x @ xp.swapaxes(x, -1, -2) / x.shape[-1]) @ x / x.shape[-2]

    if array.ndim > 1 and 0 < array.size * array.shape[-2] < 30_000_000 and array.shape[-2] < 1100:
        program.both("attend", mixed, (array, tensor))


def sweeps(program, array, tensor):
    count = program.random.randint(1, 4)

    def swept(xp, u):
        for _ in range(count):
            u = (u[..., 2:, 1:-1] + u[..., :-2, 1:-1] + u[..., 1:-1, 2:] - u[..., 1:-1, :-2]) / 2
        return u

    if array.ndim > 1 and min(array.shape[-2:]) > 2 * count:
        program.both(f"{count} sweeps", swept, (array, tensor))


def windows(program, array, tensor):
    axis = program.random.randrange(max(1, array.ndim))
    if 0 < array.ndim < 4 and array.shape[axis] > 3:
        size = program.random.randint(1, 3)

        def slid(xp, x):
            return (np.lib.stride_tricks if xp is np else xp).sliding_window_view(x, size, axis)

        program.both(f"windows {axis}", slid, (array, tensor))


def convolve(program, array, tensor):
    """NumPy adds up one product for each tap. The gradients then bring in the other two kinds."""
    if not (3 <= array.ndim <= 5 and 0 < array.size < 100_000):
        return
    pick, rank, channels = program.random.choice, array.ndim - 2, array.shape[1]
    groups = pick([n for n in (1, 1, 2, 3, channels) if channels % n == 0])
    made = groups * pick([1, 2] if groups > 3 else [1, 3, 17])
    taps, stride, dilation, padding = (
        [pick(choices) for _ in range(rank)]
        for choices in ([1, 2, 3, 4], [1, 1, 2, 3], [1, 1, 2], [0, 1, 2])
    )
    spans = [(n - 1) * step + 1 for n, step in zip(taps, dilation, strict=True)]
    room = [n + 2 * p - span for n, p, span in zip(array.shape[2:], padding, spans, strict=True)]
    if min(room) < 0 or len(array) * made * math.prod(n + 1 for n in room) > 1_000_000:
        return

    def convolved(xp, x, w):
        if xp is lazy:
            return getattr(lazy.nn.functional, f"conv{rank}d")(
                x, w, None, stride, padding, dilation, groups
            )
        x = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
        x, total = x.reshape(len(x), groups, -1, *x.shape[2:]), 0
        for tap in np.ndindex(*taps):
            starts = np.multiply(tap, dilation)
            read = x[(..., *map(slice, starts, starts + room + 1, stride))]
            weights = w[(..., *tap)].reshape(groups, made // groups, -1)
            total = total + weights @ read.reshape(*read.shape[:3], -1)
        return total.reshape(len(x), made, *read.shape[3:])

    shape = (made, channels // groups, *taps)
    weight = program.fresh(shape, scale=math.prod(shape[1:]) ** -0.5)
    program.both(
        f"convolve {shape} {stride} {dilation} {padding}", convolved, (array, tensor), weight
    )


def assign(program, array, tensor):
    key = program.key(array.shape, arrays=program.random.random() < 0.4)
    if array[key].size <= exact.MOST_ELEMENTS:

        def assigned(xp, x, value):
            x = x * 1 if xp is lazy else np.array(x)
            x[key] = value
            return x

        value = program.fresh(array[key].shape[1:])
        program.both(f"assign {key}", assigned, (array, tensor), value)


def checkpointed(program, array, tensor):
    def steps(_):
        for step in (layer, curve, normalise):
            step(program, *program.values[-1])
        return program.values[-1][1]

    result = lazy.checkpoint(steps)(tensor)
    program.add("checkpoint", program.values[-1][0], result)


Smooth.steps = [curve, combine, normalise, layer] * 3 + [quantised_layer, convolve, convolve]
Smooth.steps += [attend, sweeps, windows, assign]
Smooth.steps += [checkpointed, exact.index, exact.reshape, exact.transpose, exact.pad, exact.concat]
Complex.steps = [mix_parts] * 5 + [layer, sweeps, windows, assign, *Smooth.steps[-5:]]
Exact.steps = [*exact.STEPS, windows]


class Chained(Smooth):
    """Attention under masks, and wide layers, on stacks of matrices with many rows."""

    def shape(self, most=math.inf):
        batch = self.random.choice([(), (), (3,), (2, 4), (17,)])
        rows = self.random.choice([48, 61, 128] if batch else [130, 257, 512])
        return (
            super().shape(most) if most < math.inf else (*batch, rows, self.random.randint(2, 24))
        )


def _hidden(random, xp, rows, columns):
    row, column, reach = xp.arange(rows)[:, None], xp.arange(columns), random.randint(1, columns)
    return random.choice(
        [
            column > row + random.choice([0, 0, 5, -3]),
            abs(column - row) > reach,
            column >= reach,
            column < reach - 1,
            column // 40 != row // 40,
            (column + row) % 3 == 0,
        ]
    )


def masked_attention(program, array, tensor):
    if array.ndim < 2 or not 0 < array.size * array.shape[-2] < 30_000_000:
        return
    seed, (*batch, rows, width) = program.random.getrandbits(32), array.shape
    columns = program.random.choice([rows, rows, 70, 256])
    shared = program.random.choice([batch, batch, batch[-1:], []])
    key = program.fresh((*shared, columns, width))
    value = program.fresh((*shared, columns, program.random.choice([width, 5, 32])))

    def attended(xp, q, k, v):
        random, scores = Random(seed), q @ xp.swapaxes(k, -1, -2) / width
        is_given, has_softmax = random.random() < 0.5, random.random() < 0.8
        for _ in range(random.choice([0, 1, 1, 1, 2])):
            hidden = xp.asarray(_hidden(random, np if is_given else xp, rows, columns))
            if not has_softmax:
                scores = random.choice([xp.where(hidden, 0, scores), scores * ~hidden])
                continue
            # The last of these hides nothing, and -inf would make NaN of a row that sees nothing.
            fill = random.choice([-1e30, -1e9, -1e4, -2.0])
            is_blind = hidden.all(-1, keepdims=True)
            added = xp.where(hidden & ~is_blind, max(fill, -1e4), 0).astype(program.real)
            is_added = random.random() < 0.5 and program.real == np.float64
            scores = scores + added if is_added else xp.where(hidden, fill, scores)
        if not has_softmax:
            return xp.tanh(scores) @ v / columns
        weights = xp.exp(scores - _real(xp, scores).max(-1, keepdims=True))
        total = weights.sum(-1, keepdims=True)
        return weights @ v / total if random.random() < 0.3 else weights / total @ v

    program.both(f"attention {seed}", attended, (array, tensor), key, value)


def wide_layer(program, array, tensor):
    if array.ndim and array.size and (width := array.shape[-1]) < 50:
        wide = program.random.choice([2 * width, 130, 256])
        shapes = (width, wide), (wide,), (wide, program.random.choice([width, 7]))
        weights = [program.fresh(shape, scale=shape[0] ** -0.5) for shape in shapes]

        def layers(xp, x, first, bias, second):
            return xp.tanh(x @ first + bias) @ second

        program.both(f"wide layer {wide}", layers, (array, tensor), *weights)


Chained.steps = [masked_attention] * 4 + [wide_layer] * 2
Chained.steps += [curve, combine, normalise, layer, checkpointed, exact.index]


def _small_key(program, shape):
    """A way to draw keys of one small part's shape, which lie at different places."""
    random, rows = program.random, program.random.choice([(), (1,), (5,), (70,), (2, 3)])
    narrowest, entries = shape.index(max(shape)), []
    for axis, length in enumerate(shape):
        kind = random.choice(["one", "few", "array"] + ["all", "most"] * 2 * (axis != narrowest))
        step = random.choice([1, 1, 2, -1, -3])
        count = random.randint(1, max(1, length // 30))
        entries.append((kind, length, count, step))

    def entry(kind, length, count, step):
        if kind == "few":
            start = random.randint(0, length - 1 - (count - 1) * abs(step))
            stop = start + (count - 1) * abs(step)
            return (
                slice(start, stop + 1, step)
                if step > 0
                else slice(stop, start - 1 if start else None, step)
            )
        if kind == "array":
            return program.generator().integers(-length, length, rows)
        return {"one": random.randrange(length), "all": slice(None), "most": slice(1, None)}[kind]

    return lambda: tuple(entry(*each) for each in entries)


def small_writes(program, array, tensor):
    """A loop that writes parts of an array, from its own parts, new and old, or from outside."""
    if array.size < 4096:
        return
    random, key = program.random, _small_key(program, array.shape)
    if array[key()].size > exact.MOST_ELEMENTS:
        return
    turns = [
        (random.choice(["given", "moved", "mixed", "old", "swap"]), key(), key())
        for _ in range(random.choice([1, 1, 2, 3, 12]))
    ]

    def written(xp, old, given):
        x = old.copy()
        for kind, here, there in turns:
            if kind == "swap":
                x[here], x[there] = x[there].copy(), x[here].copy()
            elif kind == "mixed":
                x[here] = xp.maximum(x[here], x[there]) if is_exact else x[here] + x[there] / 2
            else:
                x[here] = given if kind == "given" else (old if kind == "old" else x)[there].copy()
        return x

    is_exact = not isinstance(program, Smooth)
    given = program.fresh(array[turns[0][1]].shape[1:], array.dtype)
    program.both(f"writes {turns}", written, (array, tensor), given)


def small_reads(program, array, tensor):
    if array.size >= 4096 and array[(key := _small_key(program, array.shape))()].size < 30_000:
        keys = [key() for _ in range(program.random.choice([2, 3, 12]))]
        program.both(f"reads {keys}", lambda xp, x: xp.stack([x[k] for k in keys]), (array, tensor))


def _writing(kind):
    class Writing(kind):
        steps = (*kind.steps, *[small_writes, small_writes, small_reads] * (len(kind.steps) // 2))

        def shape(self, most=math.inf):
            if most < math.inf or self.most < 20_000:
                return super().shape(most)
            return self.random.choice(
                [(20_011,), (130, 131), (1024, 17), (7, 64, 48), (33, 3, 200)]
            )

    return Writing


WRITING = {kind: _writing(kind) for kind in (Exact, Smooth, Complex)}
