"""Programs of views and writes give NumPy's values and PyTorch's gradients."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazy
from lazy.devices.cuda import device as cuda
from tests.lazy.views.programs import draw_program
from tests.optional import required

SCALE = int(os.environ.get("VIEW_PROGRAMS", 1))
SMALL = [(4, 6), (2, 3, 4), (12,)]
LARGE = [(150, 222), (5, 70, 99)]  # These reach the vector, tail, threaded and in-place paths.


def cases(device):
    """Seeds and shapes. Compiling takes most of the time, so `numpy` runs the most."""
    small, large = {"numpy": (60, 4), "cpu": (2, 2)}.get(device, (1, 1))
    return [(n, SMALL) for n in range(small * SCALE)] + [(n, LARGE) for n in range(large * SCALE)]


@pytest.fixture(params=["numpy", "cpu", "webgpu", *cuda.adapter_names()[:1]])
def forced(request):
    with lazy.use_device(request.param):
        yield request.param


def test_values_are_numpys(forced):
    kinds = [np.int32, np.float32, np.int64, np.float64, np.complex64]
    for seed, shapes in cases(forced):
        random = np.random.default_rng(seed)
        # Small whole numbers, so that no order of rounding can matter.
        theirs = [random.integers(-2, 3, shape).astype(random.choice(kinds)) for shape in shapes]
        ours = [lazy.asarray(each) for each in theirs]
        for statement in draw_program(random, theirs, 24, computes=True):
            statement(ours)
            if random.random() < 0.1:
                number = random.integers(len(ours))
                assert_array_equal(
                    ours[number].numpy(), theirs[number], f"seed {seed}", strict=True
                )
        lazy.realize(ours)
        for mine, wanted in zip(ours, theirs, strict=True):
            assert_array_equal(mine.numpy(), wanted, f"seed {seed}", strict=True)


class Torched:
    """A PyTorch tensor with NumPy's views, negative steps included, as places in a flat base.

    NumPy decides what aliases what, and PyTorch differentiates the reads and writes.
    """

    def __init__(self, base, places):
        self.base, self.places = base, places

    @classmethod
    def of(cls, value):
        return cls(value.reshape(-1).clone(), np.arange(value.numel()).reshape(value.shape))

    @property
    def value(self):
        return self.base[self.places.reshape(-1).copy()].reshape(self.places.shape)

    def _through(self, function):
        places = function(self.places)
        found = Torched(self.base, places)
        return found if np.shares_memory(places, self.places) else Torched.of(found.value)

    def __getitem__(self, key):
        return self._through(lambda places: places[key])

    def __setitem__(self, key, value):
        value = value.value.reshape(-1) if isinstance(value, Torched) else value
        self.base[self.places[key].reshape(-1).copy()] = value

    def reshape(self, shape):
        return self._through(lambda places: places.reshape(shape))

    def ravel(self):
        return self._through(np.ravel)

    def copy(self):
        return Torched.of(self.value)

    T = property(lambda self: self._through(np.transpose))

    def __array_function__(self, function, types, args, kwargs):
        return self._through(lambda places: function(places, *args[1:]))

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        if method == "at":
            self[inputs[1]] = self[inputs[1]] + inputs[2]
        else:
            out[0][...] = Torched.of(_value(inputs[0]) - _value(inputs[1]))

    def __add__(self, other):
        return Torched.of(self.value + _value(other))

    def __mul__(self, other):
        return Torched.of(self.value * _value(other))

    def __iadd__(self, other):
        self[...] = self + other
        return self

    def __isub__(self, other):
        self[...] = self + other * -1
        return self

    def __imul__(self, other):
        self[...] = self * other
        return self


def _value(x):
    return x.value if isinstance(x, Torched) else x


def test_gradients_are_pytorchs(forced):
    torch = required("torch")
    for seed, shapes in cases(forced):
        random = np.random.default_rng([1, seed])
        starts = [random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
        leaves = [lazy.asarray(each, requires_grad=True) for each in starts]
        twins = [torch.tensor(each, requires_grad=True) for each in starts]
        ours, theirs = [each * 1 for each in leaves], [Torched.of(each) for each in twins]
        for statement in draw_program(random, [each.copy() for each in starts], 16):
            statement(ours)
            statement(theirs)
        weights = [random.uniform(-1, 1, each.shape).astype(np.float32) for each in ours]
        loss = sum((x * w).sum() for x, w in zip(ours, weights, strict=True))
        wanted = sum(
            (x.value * torch.tensor(w)).sum() for x, w in zip(theirs, weights, strict=True)
        )
        (loss + sum(each.sum() for each in leaves)).backward()
        (wanted + sum(each.sum() for each in twins)).backward()
        for leaf, twin in zip(leaves, twins, strict=True):
            assert_allclose(
                leaf.grad.numpy(), twin.grad.numpy(), 1e-3, 1e-3, err_msg=f"seed {seed}"
            )
