"""Work on a transposed array is done in stored order, so that transpositions cancel."""

import numpy as np

import lazy
from lazy import nn
from lazy.scheduler.attempts import plans_for
from tests.oracles import assert_close, assert_same, normal

STORED, ORDER = normal(5, 33, 47, 19), (0, 3, 1, 2)


def test_values_are_those_of_the_transposed_array(device):
    x, by_channel = STORED.transpose(ORDER), normal(19, 1, 1)
    view, plain = lazy.asarray(STORED).transpose(ORDER), normal(*x.shape)
    assert_same(lazy.where(view > 0, view * by_channel, 2), np.where(x > 0, x * by_channel, 2))
    assert_same(view * 2 + plain, x * 2 + plain)
    assert_close((view * view).sum((0, 2)), (x.astype(np.float64) ** 2).sum((0, 2)))
    assert_same(lazy.concat([view, view[:, 3:8] * 2], 1), np.concat([x, x[:, 3:8] * 2], 1))
    assert_same(view[1:, ::-2, 5:, :9] + 1, x[1:, ::-2, 5:, :9] + 1)
    assert_same(view.max(1, keepdims=True), x.max(1, keepdims=True))


def test_a_residual_network_stores_no_activation_with_channels_first(cpu):
    first, norm, second = nn.Conv2d(3, 19, 3), nn.BatchNorm2d(19), nn.Conv2d(19, 19, 3, padding=1)
    x = nn.functional.relu(norm(first(normal(5, 3, 35, 49))))
    loss = second(second(x) + x).mean((2, 3)).max()
    loss.backward()
    scheduled = plans_for([loss._node, first.weight.grad._node])
    shapes = {slot.shape for each in scheduled for slot in each.executable.plan.slots}
    assert STORED.shape in shapes
    assert STORED.transpose(ORDER).shape not in shapes
