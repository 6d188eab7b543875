"""Convolution and pooling agree with PyTorch for any geometry, or both refuse it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazy
from tests.oracles import normal
from tests.pytorch import assert_trains_alike, torch

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("on_numpy"),
]


@pytest.fixture
def on_numpy():
    """Geometry is the same on every device, and this one compiles nothing."""
    with lazy.use_device("numpy"):
        yield


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def compare(name, *arrays, **options):
    ours, theirs = (getattr(each.nn.functional, name) for each in (lazy, torch))
    arrays = [each.astype(np.float64) for each in arrays]
    try:
        is_refused = not theirs(*map(torch.tensor, arrays), **options).numel()
    except RuntimeError:
        is_refused = True
    if is_refused:
        with pytest.raises(ValueError):
            ours(*map(lazy.asarray, arrays), **options)
    else:
        assert_trains_alike(ours, theirs, *arrays, tolerance=1e-7, **options)


examples = settings(max_examples=25)


@examples
@given(
    pairs(1, 9), pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 2), pairs(1, 2), st.integers(1, 3)
)
def test_convolution(space, size, stride, padding, dilation, channels, groups):
    x, weight = (
        normal(2, channels[0] * groups, *space),
        normal(channels[1] * groups, channels[0], *size),
    )
    compare("conv2d", x, weight, stride=stride, padding=padding, dilation=dilation, groups=groups)


@examples
@given(
    pairs(1, 6), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2), pairs(0, 1), st.integers(1, 2)
)
def test_transposed_convolution(space, size, stride, padding, dilation, extra, groups):
    options = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": extra}
    compare("conv_transpose2d", normal(2, 4, *space), normal(4, 3, *size), groups=groups, **options)


@examples
@given(pairs(1, 9), pairs(1, 4), pairs(1, 3), pairs(0, 1), st.booleans(), st.booleans())
def test_pooling(space, size, stride, padding, ceil_mode, counts_padding):
    options = {"kernel_size": size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    compare("max_pool2d", np.round(normal(2, 3, *space)), **options)
    compare("avg_pool2d", normal(2, 3, *space), count_include_pad=counts_padding, **options)


@examples
@given(
    pairs(1, 12),
    pairs(1, 14),
    st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic", "area"]),
)
def test_resizing(space, size, mode):
    compare("interpolate", normal(2, 3, *space), size=size, mode=mode)
    compare("adaptive_max_pool2d", np.round(normal(2, 3, *space)), output_size=size)
