"""`debug_nans` stops at the op that first makes a NaN or an infinity."""

import math
import random
import re

import numpy as np
import pytest

import lazy
from lazy import nn
from tests.oracles import assert_same, normal, this_line, tiled
from tests.random_programs import Program


def fault_of(*tensors):
    with lazy.debug_nans(), pytest.raises(FloatingPointError) as caught:
        lazy.realize(tensors)
    return str(caught.value)


def test_the_first_nan_is_named_though_it_is_fused_away(device):
    x = lazy.asarray(tiled([4, 1, -1]))
    root, line = lazy.sqrt(x), this_line()
    total = lazy.log(root - 1).sum()
    assert fault_of(total).splitlines() == [
        "sqrt(-1.0) gave nan at [2] of float32[100003]",
        f"  built at {line}",
        "    root, line = lazy.sqrt(x), this_line()",
    ]
    assert not total.is_realized
    assert math.isnan(total.item())


def test_a_nan_in_the_backward_pass_names_the_forward_line(host_device):
    x = lazy.asarray(tiled([1, 0]), requires_grad=True)
    root, line = lazy.sqrt(x), this_line()
    loss = (root * 2).sum()
    loss.backward()
    with lazy.debug_nans():
        assert math.isfinite(loss.item())
    assert f"gave inf at [1] of float32[100003]\n  in the gradient of {line}" in fault_of(x.grad)


@pytest.mark.parametrize(
    ("formula", "finding"),
    [
        (lambda x: (1 / (1 + lazy.exp(100 * x))).reshape(2, 2).T.sum(), r"exp\(100.0\) gave inf"),
        (lambda x: (x * 7e4).astype(lazy.float16), r"cast\(70000.0\) gave inf"),
        (lambda x: (x * 1e19) @ (x * 1e20), "matmul gave inf"),
        (lambda x: lazy.where(x > 0, lazy.sqrt(x), lazy.log(x + 1)), r"log\(0.0\) gave -inf"),
        (lambda x: lazy.where(x > 0, x, math.inf) * 0, r"multiply\(inf, 0.0\) gave nan"),
        (
            lambda x: x + lazy.asarray([0, 0, math.nan, 0], "float32"),
            r"an input already held nan at \[2\]",
        ),
        (
            lambda x: x + lazy.asarray([0, math.inf, 0, 0], "float32"),
            r"an input already held inf at \[1\]",
        ),
    ],
)
def test_each_way_to_go_wrong_is_found(formula, finding):
    assert re.match(finding, fault_of(formula(lazy.asarray([1.0, 0, -1, 0.5], "float32"))))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: lazy.where(x > 0, lazy.sqrt(x), 0),
        lambda x: lazy.where(x[0] > 0, lazy.log(x[:1]).sum(0), 0),
        lambda x: lazy.where(lazy.isnan(lazy.log(x)), 0, x),
        lambda x: nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda x: nn.functional.softmax(
            x + lazy.asarray(np.triu(np.full((8, 8), -np.inf, "f"), 1))
        ),
    ],
)
def test_masks_and_branches_not_taken_are_no_fault(cpu, formula):
    def value_and_gradient():
        return lazy.value_and_grad(lambda x: formula(x).sum())(lazy.asarray(normal(8, 8)))

    expected = [each.numpy() for each in value_and_gradient()]
    with lazy.debug_nans():
        lazy.realize(checked := value_and_gradient())
    for actual, unchecked in zip(checked, expected, strict=True):
        assert_same(actual, unchecked)


def test_no_nan_of_a_random_program_goes_unnoticed():
    faults = 0
    for seed in range(300):
        expected, tensor = Program(random.Random(seed), [np.dtype(np.float32)]).values[-1]
        if not tensor.is_realized and np.isnan(expected).any():
            faults += bool(fault_of(tensor))
    assert faults > 10


def test_a_replay_is_checked_too(cpu):
    step, line = lazy.jit(lambda x: lazy.log(x).sum()), this_line()
    with lazy.debug_nans():
        assert [step(tiled([1])).item() for _ in range(2)] == [0, 0]
        with pytest.raises(FloatingPointError, match=re.escape(line)):
            step(tiled([1, 0]))


def test_a_step_that_fails_leaves_the_model_as_it_was(cpu):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    optimizer = lazy.optim.AdamW(model.parameters())

    def step(batch):
        loss = (model(lazy.asarray(batch)) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    with lazy.debug_nans():
        step(normal(500, 8))
        before = [each.numpy() for each in model.parameters()]
        with pytest.raises(FloatingPointError, match="gave inf"):
            step(normal(500, 8) * 1e30)
        for parameter, value in zip(model.parameters(), before, strict=True):
            assert_same(parameter, value)
        assert math.isfinite(step(normal(500, 8)))


def test_complex_values_are_checked_too():
    x = lazy.asarray([1.0, 0.0, -1.0], "float32")
    with lazy.debug_nans():
        assert abs(lazy.fft.fft(x * 1j) * x).numpy() == pytest.approx([0, 0, 3**0.5], abs=1e-6)
    root, line = lazy.sqrt(x), this_line()
    assert line in fault_of(lazy.fft.fft(root * 1j).real)


def test_a_nan_that_a_sort_sets_aside_is_no_fault():
    x = lazy.asarray([3, math.nan, 1], "float32")
    with lazy.debug_nans():
        assert lazy.nanmedian(x).item() == 2
    assert "already held nan" in fault_of(lazy.sort(x))
