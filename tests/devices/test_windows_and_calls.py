from dataclasses import dataclass

import numpy as np
import pytest

import lazy
from lazy.graph import build
from lazy.graph.calls import Routine, call


@dataclass(frozen=True)
class Sorted(Routine):
    def run(self, xp, x, nothing):
        return xp.sort(x) + nothing.sum()


@pytest.mark.parametrize(
    ("size", "step", "dilation"), [(3, 1, 1), (3, 2, 2), (2, 5, 1), (60, 3, 1)]
)
def test_windows_and_their_gradient_match_indexing(device, size, step, dilation):
    data = np.random.default_rng(0).standard_normal((5, 71, 19), np.float32)
    x = lazy.asarray(data, requires_grad=True)
    windows = lazy.Tensor._of(build.window(x._node, 1, size, step, dilation))
    places = np.arange(windows.shape[1])[:, None] * step + np.arange(size) * dilation
    (windows * windows).sum().backward()
    expected = np.zeros_like(data)
    np.add.at(expected, (slice(None), places), 2 * data[:, places])
    np.testing.assert_array_equal(windows, data[:, places])
    np.testing.assert_allclose(x.grad, expected, rtol=1e-5)


def test_a_library_call_runs_between_kernels(device):
    data = np.random.default_rng(0).standard_normal((37, 101), np.float32)
    inputs = [(lazy.asarray(data).T * 2)._node, lazy.zeros((0, 3), "float32")._node]
    result = lazy.Tensor._of(call(Sorted(), inputs, (101, 37), lazy.float32)) + 1
    np.testing.assert_array_equal(result, np.sort(data.T * 2) + 1)
