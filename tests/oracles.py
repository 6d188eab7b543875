"""Comparisons that many tests share."""

import sys

import numpy as np

import lazy

# Past several vectors of any width, with a tail, and enough work for several threads.
WIDE = 100_003


def tiled(values, dtype=np.float32):
    """The values over and over, at a length that reaches a kernel's every path."""
    return np.array(values, dtype).take(np.arange(WIDE) % np.size(values))


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_same(tensor, expected):
    """The same dtype, shape and values, and the same sign on every zero."""
    actual, expected = tensor.numpy(), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "fV":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))
    np.testing.assert_array_equal(actual, expected)


def assert_close(tensor, expected, tolerance=1e-5):
    """Within a share of the largest expected value."""
    actual, expected = tensor.numpy().astype(np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def flattened(tensors):
    return np.concatenate([each.numpy().ravel() for each in tensors])


def launches(*tensors):
    with lazy.profile() as profile:
        lazy.realize(tensors)
    return profile.launches


def this_line(offset=0):
    caller = sys._getframe(1)
    return f"{caller.f_code.co_filename}:{caller.f_lineno + offset}"
