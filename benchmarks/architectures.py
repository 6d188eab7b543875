"""Trains small models from transformers with and without `lazy.torch`, and compares their losses.

Each also trains within its weights, gradients and moments, and a quarter of the activations that
PyTorch saves. Run it as `python -m benchmarks.architectures [names]`.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

import lazy
from lazy.torch import to_lazy

BATCH, LENGTH, WORDS, CLASSES = 8, 64, 200, 5
Batch = dict[str, torch.Tensor]


def text() -> Batch:
    ids = torch.randint(3, WORDS, (BATCH, LENGTH))
    mask = (torch.arange(LENGTH) < torch.randint(LENGTH // 2, LENGTH + 1, (BATCH, 1))).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def images() -> Batch:
    return {
        "pixel_values": torch.randn(BATCH, 3, 64, 64),
        "labels": torch.randint(CLASSES, (BATCH,)),
    }


def sound() -> Batch:
    return {"input_values": torch.randn(BATCH, 2000), "labels": torch.randint(CLASSES, (BATCH,))}


def speech() -> Batch:
    return {"input_features": torch.randn(BATCH, 16, 2 * LENGTH), "labels": text()["input_ids"]}


class Architecture(NamedTuple):
    head: str
    batch: Callable[[], Batch]
    settings: dict[str, Any]


_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_BLOCKS = _LAYERS | {"intermediate_size": 64}
_TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_TEXT = _BLOCKS | _TOKENS
_GROUPED = _TEXT | {"num_key_value_heads": 2}
_BOTH = _TOKENS | {"d_model": 32, "decoder_start_token_id": 1}
_BOTH |= {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 64}.items()
}
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
_PATCHES = _BLOCKS | {"image_size": 64, "patch_size": 8, "num_hidden_layers": 4}
_STAGES = {"hidden_sizes": [32, 64], "depths": [3, 4]}
_WAVES = _BLOCKS | {"conv_dim": [16, 16], "conv_stride": [5, 4], "conv_kernel": [10, 4]}
_WAVES |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}


def _decoder(settings: dict[str, Any]) -> Architecture:
    return Architecture("CausalLM", text, settings)


def _vision(settings: dict[str, Any]) -> Architecture:
    return Architecture("ImageClassification", images, settings | {"num_labels": CLASSES})


ARCHITECTURES = {
    "llama": _decoder(_GROUPED),
    "gpt2": _decoder(_LAYERS | _TOKENS),
    "qwen3": _decoder(_GROUPED | {"head_dim": 8}),
    "gemma2": _decoder(_GROUPED | {"head_dim": 8, "sliding_window": 16}),
    "gpt_neox": _decoder(_TEXT),
    "opt": _decoder(_LAYERS | _TOKENS | {"ffn_dim": 64, "word_embed_proj_dim": 32}),
    "bloom": _decoder(_LAYERS | _TOKENS),
    "mixtral": _decoder(_GROUPED | {"num_local_experts": 4, "num_hidden_layers": 6}),
    "bert": Architecture("MaskedLM", text, _TEXT),
    "roberta": Architecture("MaskedLM", text, _TEXT),
    "deberta-v2": Architecture(
        "MaskedLM", text, _TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}
    ),
    "t5": Architecture("Seq2SeqLM", text, _T5 | _TOKENS | {"decoder_start_token_id": 1}),
    "bart": Architecture("Seq2SeqLM", text, _BOTH),
    "vit": _vision(_PATCHES),
    "swin": _vision(
        {"image_size": 64, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
    ),
    "resnet": _vision(_STAGES | {"embedding_size": 16}),
    "convnext": _vision(_STAGES | {"num_stages": 2}),
    "regnet": _vision(_STAGES | {"embedding_size": 16, "groups_width": 8}),
    "wav2vec2": Architecture("AudioClassification", sound, _WAVES | {"num_labels": CLASSES}),
    "whisper": Architecture(
        "SpeechSeq2Seq", speech, _BOTH | {"num_mel_bins": 16, "max_source_positions": LENGTH}
    ),
}


def built(name: str, steps: int) -> tuple[torch.nn.Module, list[Batch]]:
    """A model with random weights and its default dropout, and a batch for each step."""
    head, batch, settings = ARCHITECTURES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **settings)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    return model.train(), [batch() for _ in range(steps)]


def losses(model: torch.nn.Module, batches: list[Batch]) -> list[float]:
    transformers.set_seed(1)
    optimizer, found = torch.optim.AdamW(model.parameters(), lr=1e-3), []
    for batch in batches:
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.item())
    return found


def budget_for(model: torch.nn.Module, batch: Batch) -> int:
    model, saved = copy.deepcopy(model), {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(**batch)
    for each in model.parameters():
        saved.pop(each.untyped_storage().data_ptr(), None)
    weights = sum(each.nbytes for each in model.parameters())
    return 4 * weights + sum(each.nbytes() for each in saved.values()) // 4


def gap(model: torch.nn.Module, batches: list[Batch], budget: int | None) -> float:
    """The largest difference between a loss on the engine and plain PyTorch's."""
    expected = losses(copy.deepcopy(model), batches)
    with lazy.memory_budget(budget) if budget else contextlib.nullcontext():
        found = losses(to_lazy(copy.deepcopy(model)), batches)
    return float((torch.tensor(found) - torch.tensor(expected)).abs().max())


def compare(name: str, steps: int) -> None:
    model, batches = built(name, steps)
    budget = budget_for(model, batches[0])
    print(f"{name:11} differs by {gap(model, batches, None):.1e}", end="", flush=True)
    try:
        print(f", and within {budget / 1e6:.2f} MB by {gap(model, batches, budget):.1e}")
    except lazy.BudgetError as refusal:
        print(f", and needs {refusal.minimum_bytes / 1e6:.2f} MB, not {budget / 1e6:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    with lazy.use_device("cpu"):  # Else models this small might be interpreted.
        for name in options.names:
            compare(name, options.steps)


if __name__ == "__main__":
    main()
