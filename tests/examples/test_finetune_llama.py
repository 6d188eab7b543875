"""The Llama example, from its command line to a folder that transformers loads."""

import json

import numpy as np
import pytest

from tests.optional import required
from tests.oracles import assert_close
from tests.pytorch import torch

example, tokenizers, transformers = map(
    required, ("examples.finetune_llama", "tokenizers", "transformers")
)
CONFIG = {
    "vocab_size": 4,
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "rms_norm_eps": 1e-5,
}


def test_a_tuned_model_loads_in_transformers(tmp_path, monkeypatch):
    base, tuned, text = tmp_path / "base", tmp_path / "tuned", tmp_path / "text.jsonl"
    torch.manual_seed(0)
    before = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG))
    before.save_pretrained(base)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "c": 2, "?": 3}, []))
    tokenizer.enable_truncation(3)
    tokenizer.save(str(base / "tokenizer.json"))
    text.write_text(json.dumps({"text": "abcabcabc\ud83d"}))
    options = ["--context=6", "--steps=2", "--lr=0.1", "--sample=2", "--prompt=ab"]
    monkeypatch.setattr("sys.argv", ["", str(text), f"--model={base}", f"--save={tuned}", *options])
    example.main()

    tokens, after = np.array([[0, 1, 2]]), transformers.AutoModelForCausalLM.from_pretrained(tuned)
    old, new = (each(torch.tensor(tokens)).logits.detach().numpy() for each in (before, after))
    assert_close(example.pretrained(tuned)(tokens).detach(), new, 1e-4)
    assert abs(new - old).max() > 1e-3


def test_another_activation_is_refused():
    with pytest.raises(ValueError, match="gelu"):
        example.Llama(CONFIG | {"hidden_act": "gelu"})
