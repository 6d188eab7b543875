"""Chains on each instruction set, whose tiles and vectors have other widths."""

from tests.fusion.test_chains import MASKS, assert_like_pytorch, attention, with_gradients
from tests.oracles import normal


def test_masked_attention_and_its_gradients(each_instruction_set):
    def masked(xp, *arrays):
        return attention(xp, *arrays, MASKS["window"])

    arrays = normal(2, 403, 20), normal(2, 403, 20, seed=1), normal(2, 403, 64)
    assert_like_pytorch(with_gradients(masked, arrays), masked, arrays)
