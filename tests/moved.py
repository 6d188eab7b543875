"""Runs the same PyTorch code on plain and on lazy tensors. Importing this skips without torch."""

import copy

from tests.pytorch import torch

import lazy.torch  # isort: skip


def random(*shape, dtype=None):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_same(found, expected, tolerance=2e-5, **options):
    found = lazy.torch.to_torch(found)
    torch.testing.assert_close(
        found, expected, rtol=tolerance, atol=tolerance, equal_nan=True, **options
    )


def assert_agree(function, *args, tolerance=2e-5, **options):
    """Compares the results, and the arguments afterwards. Returns the lazy results."""
    moved, args = lazy.torch.to_lazy(copy.deepcopy(args)), copy.deepcopy(args)
    torch.manual_seed(0)
    expected = function(*args)
    torch.manual_seed(0)
    found = function(*moved)
    assert_same(found, expected, tolerance, **options)
    for ours, theirs in zip(moved, args, strict=True):
        is_module = isinstance(ours, torch.nn.Module)
        assert_same(*(x.state_dict() if is_module else x for x in (ours, theirs)), tolerance)
    return found
