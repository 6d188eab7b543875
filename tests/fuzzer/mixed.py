"""Programs that use the engine's features together, at any number of rows."""

import math
from random import Random

import numpy as np

from tests.fuzzer import layers, programs
from tests.fuzzer.loops import drawn_layer
from tests.fuzzer.programs import STEP, Exact, Smooth


class Mixed(Smooth):
    """Its values include live views, so a write changes earlier ones too."""

    def __init__(self, seeds, most, tensor_of, rows, has_gradient):
        self.rows, self.has_gradient, self.writable = rows, has_gradient, []
        super().__init__(seeds, most, tensor_of)

    def shape(self, most=math.inf):
        batch = self.random.choice([(), (), (3,), (2, 2)])
        width = self.random.choice([3, 8, 17, 32, 64])
        return (*batch, self.rows, width) if self.most > 1000 else (self.rows, 3)

    def fresh(self, shape, dtype=None, scale=1):
        array, tensor = super().fresh(shape, dtype, scale)
        return array, tensor if self.has_gradient else tensor.detach()

    def add(self, description, array, tensor):
        super().add(description, array, tensor)
        assert (tensor.shape, tensor.dtype) == (array.shape, self.real), self.log

    def results(self):
        chosen = [(array.copy(), tensor.detach()) for array, tensor in Exact.results(self)]
        self.count = len(chosen)
        return chosen + (super().results() if self.has_gradient else [])

    def compare(self, expected, actual):
        tolerance = 1e-10 if self.real == np.float64 else 2e-5
        for array, result in zip(expected[: self.count], actual, strict=False):
            size = (abs(array.real) + abs(array.imag) / STEP).max(initial=1)
            np.testing.assert_allclose(result, array.real, 0, tolerance * size, equal_nan=False)
        if self.has_gradient:
            assert all(each.dtype == self.real for each in actual)
            super().compare(expected[self.count :], actual[self.count :])


def apply_layer(program, *pair):
    shape = pair[0].shape
    if len(shape) < 2 or not all(shape) or shape[-1] == 1:
        pair = program.values[0]
    function, name = drawn_layer(program, pair[0].shape)
    program.both(name, function, pair)


def take_view(program, *pair):
    if not (program.writable and program.random.random() < 0.5):
        program.both("copy", lambda xp, x: xp.atleast_1d(x).copy(), pair)
        program.writable.append(program.values[-1])
    seed, base = program.random.getrandbits(32), program.random.choice(program.writable)
    program.both("view", lambda xp, x: layers.viewed(Random(seed), x), base)
    program.writable.append(program.values[-1])


def write_through(program, *pair):
    if not program.writable:
        take_view(program, *pair)
    seed, value = program.random.getrandbits(32), program.fresh(())

    def written(xp, view, base):
        layers.write(Random(seed), xp, view, layers.of(xp, value))
        return base

    program.both("write", written, program.random.choice(program.writable), program.writable[0])


Mixed.steps = [apply_layer] * 8 + [take_view, write_through, write_through]
Mixed.steps += [programs.combine, programs.convolve]
