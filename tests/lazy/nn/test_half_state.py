"""What a half model sums over many steps is kept in float32."""

import numpy as np
import pytest

import lazy
from lazy import nn
from tests.oracles import assert_close, normal


@pytest.mark.parametrize(
    "make",
    [
        lambda dtype: nn.Sequential(nn.BatchNorm1d(2)).to(dtype),
        lambda dtype: nn.BatchNorm1d(2, momentum=None, dtype=dtype),
        lambda dtype: nn.InstanceNorm1d(2, track_running_stats=True).to(dtype),
    ],
)
@pytest.mark.parametrize("dtype", [lazy.float16, lazy.bfloat16])
def test_running_statistics_neither_overflow_nor_stall(make, dtype):
    norm, x = make(dtype), lazy.asarray(np.tile([-280, 320], (2, 2, 256)), dtype)
    for _ in range(70):
        norm(x).realize()
    restored = make(dtype)
    restored.load_state_dict(norm.state_dict())
    mean, variance, _ = restored.buffers()
    assert_close(mean, [20, 20], 1e-3)
    assert_close(variance, [90_000, 90_000], 3e-3)
    assert restored.eval()(x).dtype == dtype
    assert_close(restored(x), np.tile([-1, 1], (2, 2, 256)), 1e-2)
    assert next(restored.double().buffers()).dtype == lazy.float64


@pytest.mark.parametrize("wrap", [lambda function: function, lazy.jit])
@pytest.mark.parametrize("dtype", [lazy.float16, lazy.bfloat16])
def test_micro_batches_add_up_in_constant_memory(dtype, wrap, cpu):
    weight = nn.Parameter(lazy.zeros(20_000, dtype))
    optimizer, x = lazy.optim.SGD([weight], lr=2**-17), lazy.asarray(np.full(20_000, 256), dtype)
    accumulate, peaks = wrap(lambda: (weight * x).sum().backward()), []
    for count in (4, 4, 504):
        with lazy.profile() as profile:
            for _ in range(count):
                accumulate()
            weight.grad.realize()
        peaks.append(profile.peak_bytes)
    assert peaks[2] <= peaks[1]
    assert (weight.grad == 2**17).all()
    nn.utils.clip_grad_value_(weight, 2**16)
    optimizer.step()
    optimizer.zero_grad()
    assert weight.dtype == dtype and (weight == -0.5).all()
    accumulate()
    assert weight.grad.dtype == dtype


def test_the_uses_of_a_half_weight_in_one_pass_add_up():
    weight = lazy.ones(3, lazy.bfloat16)
    gradient = lazy.grad(lambda w: sum((w * 1).sum(dtype="float32") for _ in range(400)))(weight)
    assert gradient.dtype == lazy.bfloat16 and gradient.tolist() == [400] * 3


def test_a_scaler_steps_on_accumulated_gradients():
    weight, x = nn.Parameter(lazy.zeros(4, lazy.float16)), normal(4).astype(np.float16)
    optimizer, scaler = lazy.optim.SGD([weight], lr=0.01), lazy.optim.GradScaler(init_scale=8192)
    for step in (1, 2):  # The gradients are not cleared, so the second step has a little more.
        for _ in range(100):
            scaler.scale((weight * x).sum(dtype="float32")).backward()
        scaler.step(optimizer)
        scaler.update()
        assert_close(weight, -step * x, 2e-3)


@pytest.mark.parametrize("dtype", [lazy.float32, lazy.bfloat16])
def test_an_average_of_halves_still_moves_whenever_they_were_cast(dtype):
    model = nn.Linear(2, 2, bias=False, dtype=dtype)
    average = lazy.optim.swa_utils.AveragedModel(model, decay=0.999)
    if dtype == lazy.float32:
        nn.ModuleList([model, average]).bfloat16()
    for value in [1] + [2] * 50:
        nn.init.constant_(model.weight, value)
        average.update_parameters(model)
    assert_close(average.module.weight, np.full((2, 2), 2 - 0.999**50))
