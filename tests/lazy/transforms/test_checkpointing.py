import pytest

import lazy
from lazy import nn
from lazy.transforms.checkpointing import checkpoint
from tests.oracles import assert_close, normal


def gradients(wrap):
    lazy.random.seed(0)
    blocks = [
        nn.Sequential(
            nn.LayerNorm(32), nn.Linear(32, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 32)
        )
        for _ in range(6)
    ]
    weights = [each for block in blocks for each in block.parameters()]
    lazy.realize(weights)
    x = lazy.asarray(normal(700, 32))
    for block in blocks:
        x = wrap(lambda x, block=block: x + block(x))(x)
    (loss := (x * x).mean()).backward()
    return [loss, *(each.grad for each in weights)]


def test_a_checkpoint_saves_memory_and_changes_no_gradient(device):
    plain, saving = gradients(lambda f: f), gradients(checkpoint)
    before, plan = lazy.explain(plain), lazy.explain(saving)
    if device != "numpy":  # Which neither fuses nor recomputes.
        assert plan.peak_bytes < 0.5 * before.peak_bytes
        assert 0 < sum(kernel.is_repeat for kernel in plan.kernels) < len(before.kernels) / 2
    lazy.realize(plain)
    lazy.realize(saving)
    for ours, theirs in zip(saving, plain, strict=True):
        assert_close(ours, theirs.numpy())


def test_it_composes_with_grad_and_takes_trees(cpu):
    f = checkpoint(lambda pair: {"y": lazy.sin(pair[0] * pair[1]) ** 2, "n": 3})
    second = lazy.grad(lazy.grad(lambda x: f([x, x])["y"]))
    assert second(0.5).item() == pytest.approx(
        lazy.grad(lazy.grad(lambda x: lazy.sin(x * x) ** 2))(0.5).item()
    )
    assert f([lazy.ones((), "float32"), 2.0])["n"] == 3
    with pytest.raises(TypeError, match="function or module"):
        checkpoint(lazy.ones(3, "float32"))


def test_a_constant_that_both_passes_build_does_not_hide_the_forward_pass(cpu):
    block = checkpoint(layers := nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 8)))
    block(block(lazy.ones((32, 8), "float32"))).sum().backward()
    plan = lazy.explain([each.grad for each in layers.parameters()])
    assert any(kernel.is_repeat for kernel in plan.kernels)


def test_a_chain_neither_repeats_the_backward_pass_nor_holds_several_layers(cpu):
    blocks = [nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 64)) for _ in range(6)]
    lazy.realize([each for block in blocks for each in block.parameters()])
    x = lazy.asarray(normal(2048, 64))
    for block in blocks:
        x = checkpoint(block)(x)
    (x * x).sum().backward()
    plan = lazy.explain([each.grad for block in blocks for each in block.parameters()])
    product, hidden_bytes = 2 * 2048 * 64 * 512, 2048 * 512 * 4
    assert sum(kernel.flops for kernel in plan.kernels) < 6 * 7.3 * product
    assert plan.peak_bytes < 7.5 * hidden_bytes
