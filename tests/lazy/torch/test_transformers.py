import copy
import logging

import pytest

import lazy
from tests.moved import assert_same, torch
from tests.optional import required

transformers = required("transformers")
architectures = required("benchmarks.architectures")


@pytest.mark.parametrize("name", ["gpt2", "mixtral", "t5", "wav2vec2"])
def test_an_architecture_follows_pytorch(name, cpu, caplog):
    with caplog.at_level(logging.INFO, "lazy"):
        assert architectures.gap(*architectures.built(name, 2), None) < 1e-4
    assert "no rule" not in caplog.text


def test_llama_trains_within_its_state_and_a_quarter_of_its_activations(cpu):
    model, batches = architectures.built("llama", 3)
    assert architectures.gap(model, batches, architectures.budget_for(model, batches[0])) < 1e-4


def test_a_model_generates_and_is_saved_with_its_weights_tied(tmp_path):
    plain, (batch,) = architectures.built("gpt2", 1)
    model = lazy.torch.to_lazy(copy.deepcopy(plain.eval()))
    prompt = {name: batch[name][:2, :5] for name in ("input_ids", "attention_mask")}
    assert_same(*(each.generate(**prompt, max_new_tokens=4) for each in (model, plain)))
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), plain.state_dict(), rtol=0, atol=0)
