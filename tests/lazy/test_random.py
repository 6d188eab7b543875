"""Draws are fixed when they are built, the same on every device, and rightly distributed."""

import numpy as np
import pytest

import lazy
from lazy import random
from lazy.devices.threefry import threefry
from tests.oracles import WIDE, assert_same


def test_threefry_gives_its_published_answers():
    words = np.uint32([[0] * 4, [0xFFFFFFFF] * 4, [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3]])
    assert threefry(*words.T).tolist() == [0x6B200159, 0x1CB996FC, 0xC4923A9C]


def test_a_draw_is_one_value_and_the_next_is_another(device):
    draw = random.uniform(8)
    assert_same(draw * 1, (draw + 0).numpy())
    assert (draw != random.uniform(8)).all()


def test_every_device_and_every_view_has_the_same_bits(device):
    def draws():
        random.seed(5)
        return random.uniform((WIDE, 2)), random.integers(-5, 10**12, WIDE)

    with lazy.use_device("numpy"):
        uniform, whole = (each.numpy() for each in draws())
    assert_same(draws()[0].T[1, ::-3], uniform.T[1, ::-3])
    assert_same(draws()[1], whole)


@pytest.mark.parametrize("dtype", [lazy.bfloat16, lazy.float16, lazy.float32, lazy.float64])
def test_distributions(dtype, cpu):
    random.seed(0)
    uniform = random.uniform(WIDE, dtype=dtype).numpy().astype(float)
    assert 0 <= uniform.min() < 1e-3 < 0.99 < uniform.max() < 1
    assert np.histogram(uniform, 8, (0, 1))[0] == pytest.approx(WIDE / 8, rel=0.04)
    normal = random.normal(WIDE, 1, 2, dtype=dtype).numpy().astype(float)
    assert np.quantile(normal, [0.02275, 0.5, 0.84134]) == pytest.approx([-3, 1, 3], abs=0.05)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01


def test_discrete_distributions(cpu):
    random.seed(0)
    counts = np.bincount(random.integers(-2, 3, WIDE, dtype="int8").numpy() + 2)
    assert counts == pytest.approx([WIDE / 5] * 5, rel=0.03)
    logits = lazy.broadcast_to([np.log(0.2), -np.inf, np.log(0.8)], (WIDE, 3))
    shares = np.bincount(random.categorical(logits).numpy()) / WIDE
    assert shares == pytest.approx([0.2, 0, 0.8], rel=0.03)
    with pytest.raises(ValueError, match="int8"):
        random.integers(0, 200, dtype="int8")
