"""Puts a tensor into the state that a hot loop leaves it in."""

import numpy as np

import lazy

ACCESSES = 160  # Of single elements. That is past the heat at which an array is computed.


def heated(tensor):
    for _ in range(ACCESSES if tensor.size and tensor.ndim else 0):
        tensor[(0,) * tensor.ndim]
    return tensor


def hot(values, dtype=None):
    """An immediate tensor, which is a scalar if the values have no axes."""
    if np.ndim(values):
        tensor = heated(lazy.asarray(values, dtype))
    else:
        tensor = heated(lazy.asarray(values, dtype).reshape(1).copy())[0]
    assert is_immediate(tensor)
    return tensor


def is_immediate(tensor):
    return tensor._kind is not None and tensor._values() is not None
