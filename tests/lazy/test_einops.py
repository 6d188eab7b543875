"""einops takes tensors, whichever of the two packages is imported first."""

import subprocess
import sys

import numpy as np
import pytest

import lazy
from tests.optional import required
from tests.oracles import assert_close, normal

einops = required("einops")
X = normal(2, 6, 4, dtype="f8")
CALLS = [
    lambda x: einops.rearrange(x, "b (h p) c -> b h (c p)", p=2),
    lambda x: einops.rearrange([x, 2 * x], "n b ... -> ... (n b) 1"),
    lambda x: einops.repeat(x, "b h c -> (b 2) h n c", n=3),
    *(
        lambda x, how=how: einops.reduce(x, "b (h 2) c -> c h", how)
        for how in ("sum", "mean", "max", "min", "prod", np.std)
    ),
    lambda x: x.sum(1) * einops.reduce(x > 1, "b h c -> b c", "any"),
    lambda x: einops.einsum(x, x, "batch i d, batch j d -> batch i j"),
    lambda x: einops.pack([x, x[:, 0], x[..., None, :]], "b * c")[0],
    lambda x: einops.unpack(x, [[2], [], [-1, 1]], "b * c")[2],
    lambda x: x * einops.parse_shape(x, "_ h _")["h"],
]


@pytest.mark.parametrize("call", CALLS)
def test_results_are_pending_and_have_gradients(call):
    x = lazy.asarray(X, requires_grad=True)
    found = call(x * 1)
    assert not found.is_realized
    assert_close(found, call(X), 1e-12)
    (found**2).sum().backward()
    step = normal(*X.shape, dtype="f8", seed=1) * 1e-6
    rise = (call(X + step) ** 2 - call(X - step) ** 2).sum()
    assert np.vdot(x.grad.numpy(), 2 * step) == pytest.approx(rise, 1e-5)


def test_rearranging_gives_a_view_and_works_under_transforms():
    x = lazy.asarray(X)
    einops.rearrange(x, "b h c -> c (b h)")[0] = 0
    assert not x[..., 0].any()
    flat = lazy.jit(lazy.vmap(lambda row: einops.rearrange(row, "h c -> (c h)")))
    for scale in range(4):
        assert_close(flat(lazy.asarray(X * scale)), X.mT.reshape(2, -1) * scale)
    assert flat.replays


@pytest.mark.parametrize("imports", ["lazy, einops", "einops, lazy"])
def test_the_order_of_imports_does_not_matter(imports):
    script = f"import {imports}; print(einops.asnumpy(einops.repeat(lazy.ones(1), 'a -> (2 a)')))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1. 1.]\n"
