"""A launch that packs a loop's constant writes nothing but the panels."""

import numpy as np
import pytest

import lazy
from lazy.nn.functional import conv2d
from tests.oracles import normal
from tests.routines import InGraph

pytestmark = pytest.mark.usefixtures("cpu")


def of_the_image(weights, image):
    return [lazy.tanh(conv2d(image, weights, padding=1))]


def of_the_weights(last, weights):
    image = last.transpose(0, 3, 1, 2)
    return [lazy.tanh(lazy.grad(lambda w: lazy.tanh(conv2d(image, w)).mean())(weights))]


@pytest.mark.parametrize(
    ("turn", "fixed", "carried"),
    [
        (of_the_image, (8, 8, 3, 3), (2, 8, 10, 10)),
        (of_the_weights, (2, 10, 10, 32), (4, 32, 3, 3)),
    ],
)
def test_an_inner_loop_of_convolutions_leaves_the_outer_ones_arrays_alone(turn, fixed, carried):
    def outer(constant, carry, grid):
        waiting = lazy.cumsum(grid + carry.sum(), axis=0)
        (carry,) = InGraph.scan(turn, 3, [constant], [carry + waiting[-1, -1] / 1000])
        return [carry, waiting.T * (carry.mean() + 2)]

    constant, carry = lazy.asarray(normal(*fixed) / 8), lazy.asarray(normal(*carried))
    grids = lazy.asarray(normal(2, 300, 300))
    stack = InGraph.scan(outer, 2, [constant], [carry], [grids])[1].numpy()
    for grid, found in zip(grids, stack, strict=True):
        carry, expected = outer(constant, carry, grid)
        np.testing.assert_allclose(found, expected.numpy(), 1e-3, 1e-2)
