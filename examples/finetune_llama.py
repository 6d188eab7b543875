"""Tunes a Llama-style model with LoRA on your text, merges the adapter, and lets it write.

Under a budget that is smaller than the model, its weights stream from their file.
"""

from __future__ import annotations

import argparse
import json
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tqdm import trange

import lazy
from lazy import Tensor, nn
from lazy.nn import functional as F

MODEL = "HuggingFaceTB/SmolLM2-135M"
Config = Mapping[str, Any]


class FeedForward(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        self.gate_proj, self.up_proj = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        heads = config["num_attention_heads"], config.get("num_key_value_heads")
        self.input_layernorm = nn.RMSNorm(width, eps)
        self.self_attn = nn.GroupedQueryAttention(width, *heads, config.get("head_dim"))
        self.post_attention_layernorm = nn.RMSNorm(width, eps)
        self.mlp = FeedForward(width, config["intermediate_size"])

    def forward(self, x: Tensor, rotation: nn.Rotation, cache: nn.KVCache | None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotation, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """The names of its weights are those in Hugging Face's files, less their `model.`."""

    def __init__(self, config: Config, activations: Any = lazy.float32) -> None:
        self.activations = activations  # Their dtype, whatever the weights are stored as.
        width, rope = config["hidden_size"], config.get("rope_parameters") or config
        if config.get("rope_scaling") or rope.get("rope_type", "default") != "default":
            raise ValueError("this example has no scaled rotary positions, which the model needs")
        if config.get("hidden_act", "silu") != "silu":
            raise ValueError(f"this example has only silu, not {config['hidden_act']!r}")
        self.embed_tokens = nn.Embedding(config["vocab_size"], width)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.norm = nn.RMSNorm(width, config["rms_norm_eps"])
        self.lm_head = nn.Linear(width, config["vocab_size"], bias=False)
        if config.get("tie_word_embeddings"):
            self.lm_head.weight = self.embed_tokens.weight
        head_dim = self.layers[0].self_attn.head_dim
        self.rotary = nn.RotaryEmbedding(head_dim, rope.get("rope_theta", 10_000))

    def forward(self, tokens: Any, cache: nn.KVCache | None = None) -> Tensor:
        rotation = self.rotary(lazy.arange(tokens.shape[1]) + (cache.length if cache else 0))
        x = self.embed_tokens(tokens).astype(self.activations)
        for layer in self.layers:
            x = layer(x, rotation, cache)
        return self.lm_head(self.norm(x))

    def loss(self, windows: Any) -> Tensor:
        """Of predicting each token of a window but the first."""
        logits = self(windows[:, :-1]).astype(lazy.float32)
        return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), windows[:, 1:].ravel())


def folder_of(model: str) -> Path:
    """A folder as it is, or else where the model of that name on Hugging Face is downloaded to."""
    wanted = ["*.json", "*.safetensors"]
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=wanted))


def parsed(text: str | bytes, where: object) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where} is not a JSON object: {error}") from None


def pretrained(folder: Path, activations: Any = lazy.float32) -> Llama:
    config = parsed((folder / "config.json").read_bytes(), folder / "config.json")
    if config.get("model_type") != "llama":
        raise ValueError(f"{folder / 'config.json'} is not that of a Llama-style model")
    weights = {key.removeprefix("model."): each for key, each in lazy.load(folder).items()}
    model = Llama(config, activations).to(weights["embed_tokens.weight"].dtype)
    model.load_state_dict({key: each for key, each in weights.items() if "inv_freq" not in key})
    return model


def texts_in(path: Path, field: str) -> list[str]:
    text = path.read_text("utf-8-sig")
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        return [text]
    texts = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            found = parsed(line, where := f"line {number} of {path}").get(field)
            if not isinstance(found, str):
                raise ValueError(f"{where} has no text under {field!r}; name the key with --field")
            texts.append(found.encode(errors="replace").decode())  # JSON can hold half an emoji.
    return texts


def tune(model: Llama, tokens: np.ndarray, options: argparse.Namespace) -> None:
    if len(tokens) <= options.context:
        raise ValueError(f"the text has {len(tokens)} tokens, so --context must be less than that")
    windows = np.lib.stride_tricks.sliding_window_view(tokens, options.context + 1)
    adapters = [each for each in model.parameters() if each.requires_grad]
    optimizer, random = lazy.optim.AdamW(adapters, options.lr), np.random.default_rng(options.seed)
    for _ in (progress := trange(options.steps, desc="Tuning", unit="step")):
        loss = model.loss(windows[random.integers(len(windows), size=options.batch)])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=f"{loss.item():.3f}")


@lazy.no_grad()
def sample(model: Llama, prompt: list[int], count: int, choices: int = 40) -> list[int]:
    """Continues the prompt, drawing each token from among the likeliest."""
    cache = nn.KVCache(capacity=len(prompt) + count)

    @lazy.jit  # The cache keeps its shape, so a token replays the step of the one before.
    def drawn(new: Tensor) -> Tensor:
        logits = model(new, cache)[0, -1]
        logits, tokens = lazy.topk(logits, min(choices, len(logits)))
        return tokens[lazy.random.categorical(logits)].copy()

    written, new = list(prompt), prompt
    for _ in trange(count, desc="Writing", unit="token", leave=False):
        new = [drawn(np.array([new])).item()]
        written += new
    return written


def save(model: Llama, source: Path, folder: Path) -> None:
    """As transformers does, with the output layer left out if it is the embedding."""
    weights = {f"model.{key}": each for key, each in model.state_dict().items()}
    head = weights.pop("model.lm_head.weight")
    is_tied = model.lm_head.weight is model.embed_tokens.weight
    lazy.save(folder / "model.safetensors", weights | ({} if is_tied else {"lm_head.weight": head}))
    for path in source.glob("*.json"):
        if not path.name.endswith(".index.json") and folder.resolve() != source.resolve():
            shutil.copyfile(path, folder / path.name)


def run(options: argparse.Namespace) -> None:
    texts = texts_in(options.file, options.field) if options.file else list(topics.values())
    folder = folder_of(options.model)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)  # A bad path must not cost a whole run.
    tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    tokenizer.no_truncation()  # Its file may ask for either, which would spoil the text.
    tokenizer.no_padding()
    model = pretrained(folder, lazy.bfloat16 if options.bfloat16 else lazy.float32)
    lazy.random.seed(options.seed)
    nn.add_lora(model, ["q_proj", "v_proj"], options.rank, 2 * options.rank)
    if options.bits:
        nn.quantize(model, options.bits)
    if options.steps:
        tune(model, np.array(tokenizer.encode("\n\n".join(texts)).ids), options)
    if not options.bits:  # Merging would turn the adapted weights into floats again.
        nn.merge_lora(model)
    if options.save:
        save(model, folder, options.save)
    written = tokenizer.decode(sample(model, tokenizer.encode(options.prompt).ids, options.sample))
    print("".join(each if each.isprintable() or each in "\n\t" else "\ufffd" for each in written))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "file", nargs="?", type=Path, help="UTF-8 text or JSONL; else Python's help"
    )
    parser.add_argument("--field", default="text", help="the key of the text in each JSON line")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--budget", default="400MB", help="memory for the engine")
    parser.add_argument("--steps", type=int, default=20, help="optimizer steps; 0 only samples")
    parser.add_argument("--batch", type=int, default=1, help="windows of text in a step")
    parser.add_argument("--context", type=int, default=256, help="tokens in a window")
    parser.add_argument("--rank", type=int, default=8, help="of the adapters")
    parser.add_argument("--lr", type=float, default=1e-3, help="learning rate")
    parser.add_argument("--prompt", default="A function definition", help="text to continue")
    parser.add_argument("--sample", type=int, default=50, help="tokens to generate")
    parser.add_argument("--seed", type=int, default=0, help="seed of batches and the sample")
    parser.add_argument("--bfloat16", action="store_true", help="keep activations in 16 bits")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--bits", type=int, choices=[4, 8], help="quantize the frozen weights")
    either.add_argument("--save", type=Path, help="a folder to write the merged model to")
    options = parser.parse_args()
    if min(options.batch, options.context, options.rank) < 1 or not 0 < options.lr < math.inf:
        parser.error("--batch, --context, --rank and --lr must be positive")
    if min(options.steps, options.sample, options.seed) < 0 or not options.prompt:
        parser.error("--steps, --sample and --seed must not be negative, nor --prompt empty")
    try:
        with lazy.memory_budget(options.budget):
            run(options)
    except KeyError as error:
        raise SystemExit(f"error: the model has no {error}") from None
    except (OSError, ValueError, lazy.BudgetError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
