"""Each transform around and inside `jit` and `checkpoint`."""

import numpy as np
import pytest

import lazy
from tests.lazy.transforms.test_custom import product
from tests.oracles import assert_close, normal


def function(x):
    if (y := lazy.sin(x)).requires_grad:
        y.register_hook(lambda g: g * 2)
    return product(y, x).sum()


TRANSFORMS = {
    "grad": lazy.grad,
    "jvp": lambda f: lambda x: lazy.jvp(f, (x,), (x * 2,))[1],
    "vmap": lazy.vmap,
    "vmap of grad": lambda f: lazy.vmap(lazy.grad(f)),
    "grad of vmap": lambda f: lazy.grad(lambda x: lazy.vmap(f)(x).sum()),
    "jacobian": lazy.jacobian,
    "hessian": lazy.hessian,
}


@pytest.mark.parametrize("wrap", [lazy.jit, lazy.checkpoint])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_wrapping_either_side_changes_no_result(name, wrap, cpu):
    transform = TRANSFORMS[name]
    wrapped = [wrap(transform(function)), transform(wrap(function))]
    for seed in range(3):
        x = lazy.asarray(normal(3, 19, seed=seed))
        for each in wrapped:
            assert_close(each(x), transform(function)(x).numpy())


def test_a_replayed_vmap_draws_afresh_and_follows_its_numbers():
    @lazy.jit
    def noisy(x, scale):
        return lazy.vmap(lambda row: lazy.random.uniform(4) + row * scale)(x)

    draws = np.stack(
        [noisy(lazy.ones(3, "float32"), float(scale)).numpy() - scale for scale in range(4)]
    )
    assert noisy.replays == 3
    assert len(np.unique(draws)) == draws.size
    assert ((draws >= 0) & (draws <= 1)).all()


def test_a_checkpoint_inside_vmap_still_saves_memory(cpu):
    weight = lazy.asarray(normal(64, 64) / 8)

    def block(x):
        for _ in range(6):
            x = lazy.tanh(x @ weight)
        return x

    def peak(layer):
        def network(x):
            for _ in range(6):
                x = layer(x)
            return x.sum()

        gradient = lazy.grad(lambda x: lazy.vmap(network)(x).sum())(normal(2000, 64))
        return lazy.explain(gradient).peak_bytes

    assert peak(lazy.checkpoint(block)) < 0.6 * peak(block)
