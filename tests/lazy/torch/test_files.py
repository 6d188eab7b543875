"""Frozen weights that PyTorch mapped from a file stay there."""

import copy
import sys

import pytest

import lazy
from tests.budgets import held_bytes
from tests.moved import assert_same, torch
from tests.optional import required

pytestmark = [
    pytest.mark.usefixtures("cpu"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what a map shows"),
]


@pytest.fixture
def loaded(tmp_path):
    """Four layers of 1 MB in a file, of which the first is trained."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(4)))
    torch.save(model.state_dict(), tmp_path / "model.pt")
    model.load_state_dict(torch.load(tmp_path / "model.pt", mmap=True), assign=True)
    model[1:].requires_grad_(False)
    return model


def test_frozen_weights_take_none_of_the_budget(loaded):
    plain, x, before = copy.deepcopy(loaded), torch.randn(8, 512), held_bytes()
    model = lazy.torch.to_lazy(loaded)
    assert held_bytes() - before == 1 << 20
    with lazy.memory_budget(before + 3_000_000):
        for each in (model, plain):
            each(x).square().sum().backward()
        assert_same(model[0].weight.grad, plain[0].weight.grad)


def test_a_write_before_or_after_the_move_is_kept_and_never_reaches_the_file(loaded, tmp_path):
    saved = (tmp_path / "model.pt").read_bytes()
    loaded[1].weight[3] = 1
    plain, model = copy.deepcopy(loaded), lazy.torch.to_lazy(loaded)
    fresh = lazy.torch.to_lazy(torch.load(tmp_path / "model.pt", mmap=True))
    assert_same(fresh["2.weight"].mul_(2), plain[2].weight * 2)
    assert_same(model[1].weight, plain[1].weight)
    assert (tmp_path / "model.pt").read_bytes() == saved


def test_a_model_is_saved_over_the_folder_that_it_came_from(tmp_path):
    plain, (batch,) = required("benchmarks.architectures").built("llama", 1)
    plain.eval().save_pretrained(tmp_path)
    model = type(plain).from_pretrained(tmp_path).requires_grad_(False)
    before = held_bytes()
    lazy.torch.to_lazy(model)
    assert held_bytes() - before < sum(each.nbytes for each in plain.parameters()) / 10
    model.save_pretrained(tmp_path)
    for each in (model, type(plain).from_pretrained(tmp_path)):
        assert_same(each(**batch).logits, plain(**batch).logits.detach())
