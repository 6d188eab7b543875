"""A product reads halves where they lie, and sums them in float32."""

import numpy as np
import pytest

import lazy
from tests.oracles import assert_close, normal

VIEWS = {
    "contiguous": lambda x: x[1, :67, :301],
    "transposed": lambda x: x[1, 3:, 2:69].T,
    "spaced": lambda x: x[:, 133::-2, 602::-2][..., :301],
    "thin": lambda x: x[0, :5, 1:302],
}


@pytest.mark.parametrize("dtype", [lazy.bfloat16, lazy.float16, lazy.float32], ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_each_layout_on_each_side(view, dtype, cpu):
    arrays = normal(2, 304, 603).astype(dtype), normal(301, 45).astype(lazy.float16)
    (x, other), (exact, exact_other) = map(lazy.asarray, arrays), (a.astype(float) for a in arrays)
    x, exact = VIEWS[view](x).astype(lazy.float32), VIEWS[view](exact)
    assert_close(x @ other, exact @ exact_other)
    assert_close(other.T @ x.mT, exact_other.T @ exact.mT)


def test_no_float32_copy_is_made(cpu):
    x = lazy.asarray(np.ones((2048, 512), lazy.bfloat16))
    with lazy.profile() as profile:
        assert set((x @ x[:16].T).flatten().tolist()) == {512}
    assert profile.peak_bytes < 1.5 * x.nbytes
