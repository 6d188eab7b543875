"""Fine-tunes every weight of a pretrained GPT-2 under a memory budget, then lets it write."""

from __future__ import annotations

import argparse
import json
import math
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import lazy
from lazy import nn
from lazy.nn import functional as F

MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
LENGTH_STEP = 32  # A sample's context is padded to a multiple of this, so it takes few plans.


class Projection(nn.Module):
    """A linear layer whose weight is (in, out), as GPT-2's files have it."""

    def __init__(self, taken: int, made: int) -> None:
        self.weight = nn.Parameter(lazy.random.normal((taken, made), scale=0.02))
        self.bias = nn.Parameter(lazy.zeros(made))

    def forward(self, x: lazy.Tensor) -> lazy.Tensor:
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.c_attn, self.c_proj = Projection(width, 3 * width), Projection(width, width)
        self.heads = heads

    def forward(self, x: lazy.Tensor) -> lazy.Tensor:
        query, key, value = (
            each.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)
            for each in lazy.split(self.c_attn(x), 3, axis=-1)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.c_proj(mixed.swapaxes(1, 2).reshape(x.shape))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        self.ln_1, self.attn = nn.LayerNorm(width, eps), Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width, eps)
        expand, contract = Projection(width, 4 * width), Projection(4 * width, width)
        self.mlp = nn.Sequential({"c_fc": expand, "act": nn.GELU("tanh"), "c_proj": contract})

    def forward(self, x: lazy.Tensor) -> lazy.Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """The names of its weights are those in Hugging Face's files. It has no dropout."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        width, heads, eps = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.context = config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(self.context, width)
        self.h = nn.Sequential(*(Block(width, heads, eps) for _ in range(config["n_layer"])))
        self.ln_f = nn.LayerNorm(width, eps)

    def features(self, tokens: Any) -> lazy.Tensor:
        """What the model makes of each of the tokens, which are (batch, length)."""
        return self.ln_f(self.h(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]))

    def logits(self, features: lazy.Tensor) -> lazy.Tensor:
        return F.linear(features, self.wte.weight)  # The weight is tied to the embedding's.

    def forward(self, tokens: Any) -> lazy.Tensor:
        return self.logits(self.features(tokens))

    def loss(self, windows: Any) -> lazy.Tensor:
        """Of predicting each token of a window but the first."""
        logits = self(windows[:, :-1])
        return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), windows[:, 1:].ravel())


def folder_of(model: str) -> Path:
    """A folder as it is, or else where the model of that name on Hugging Face is downloaded to."""
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))


def read(folder: Path) -> tuple[dict[str, Any], dict[str, lazy.Tensor]]:
    """The configuration, and the weights, which stay on the disk until they are used."""
    try:
        config = json.loads((folder / "config.json").read_text("utf-8"))
    except ValueError as error:
        raise ValueError(f"{folder / 'config.json'} is damaged: {error}") from None
    if not isinstance(config, dict) or config.get("model_type") != "gpt2":
        raise ValueError(f"{folder / 'config.json'} is not that of a GPT-2")
    weights = {
        key.removeprefix("transformer."): value
        for key, value in lazy.load(folder / "model.safetensors").items()
        if not key.endswith((".attn.bias", ".attn.masked_bias"))  # Causal masks, not weights.
    }
    return config, weights


def pretrained(folder: Path) -> GPT2:
    config, weights = read(folder)
    model = GPT2(config)
    model.load_state_dict(weights)
    return model


def tokenizer_in(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    text = path.read_bytes()
    try:
        return Tokenizer.from_buffer(text)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def batches(tokens: np.ndarray, batch: int, context: int, seed: int) -> Iterator[np.ndarray]:
    windows = np.lib.stride_tricks.sliding_window_view(tokens, context + 1)
    random = np.random.default_rng(seed)
    while True:
        yield windows[random.integers(len(windows), size=batch)]


def fine_tune(model: GPT2, tokens: np.ndarray, options: argparse.Namespace) -> None:
    size, cut = (options.batch, options.context, options.seed), len(tokens) * 9 // 10
    training, held_out = batches(tokens[:cut], *size), next(batches(tokens[cut:], *size))
    optimizer = lazy.optim.AdamW(model.parameters(), options.lr)
    schedule = lazy.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    evaluate = lazy.no_grad()(lambda: model.loss(held_out).item())

    before = evaluate()
    for step in range(1, options.steps + 1):
        started = time.perf_counter()
        with lazy.profile() as profile:
            loss = model.loss(next(training))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            value = loss.item()
        cost = f"{time.perf_counter() - started:.1f} s, peak {profile.peak_bytes / 1e6:.0f} MB"
        print(f"Step {step}: loss {value:.3f}, {cost}", flush=True)
    print(f"Held-out loss: {before:.3f} before, {evaluate():.3f} after.")


@lazy.no_grad()
def sample(model: GPT2, prompt: list[int], count: int, choices: int = 40) -> list[int]:
    """Continues the prompt, drawing each token from among the likeliest."""
    written, vocabulary = list(prompt), model.wte.num_embeddings
    for _ in range(count):
        seen = written[-model.context :]
        padding = min(-len(seen) % LENGTH_STEP, model.context - len(seen))
        last = model.features(np.array([seen + [0] * padding]))[0, len(seen) - 1]
        # Left alone, distilgpt2 falls into endless newlines. So no token comes thrice in a row.
        repeated = written[-1] if written[-2:] == written[-1:] * 2 else -1
        logits = lazy.where(lazy.arange(vocabulary) == repeated, -math.inf, model.logits(last))
        logits, tokens = lazy.topk(logits, min(choices, vocabulary))
        written.append(tokens[lazy.random.categorical(logits)].item())
    return written


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text; else Python's help topics")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--budget", default="1.6GB", help="memory for the engine")
    parser.add_argument("--steps", type=int, default=10, help="optimizer steps; 0 only samples")
    parser.add_argument("--batch", type=int, default=8, help="windows of text in a step")
    parser.add_argument("--context", type=int, default=256, help="tokens in a window")
    parser.add_argument("--lr", type=float, default=1e-4, help="first learning rate")
    parser.add_argument("--prompt", default="A function definition", help="text to continue")
    parser.add_argument("--sample", type=int, default=50, help="tokens to generate")
    parser.add_argument("--seed", type=int, default=0, help="seed of batches and the sample")
    parser.add_argument("--save", type=Path, help="a folder to write the model to, for --model")
    options = parser.parse_args()
    if min(options.batch, options.context) < 1 or not 0 < options.lr < math.inf:
        parser.error("--batch, --context and --lr must be positive")
    if min(options.steps, options.sample, options.seed) < 0 or not options.prompt:
        parser.error("--steps, --sample and --seed must not be negative, nor --prompt empty")
    return options


def run(options: argparse.Namespace) -> None:
    text = options.file.read_text("utf-8") if options.file else "\n".join(topics.values())
    folder = folder_of(options.model)
    model, tokenizer = pretrained(folder), tokenizer_in(folder)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)  # A bad path must not cost a whole run.
    if options.steps:
        tokens = np.array(tokenizer.encode(text).ids)
        print(f"{len(tokens):,} tokens, {sum(each.size for each in model.parameters()):,} weights")
        if options.context > (most := min(model.context, len(tokens) // 10 - 1)):
            raise ValueError(f"this model and text allow a --context of at most {max(0, most)}")
        fine_tune(model, tokens, options)
    if options.save:
        lazy.save(options.save / "model.safetensors", model.state_dict())
        for name in ("config.json", "tokenizer.json"):
            if options.save.resolve() != folder.resolve():
                shutil.copyfile(folder / name, options.save / name)
    lazy.random.seed(options.seed)
    written = tokenizer.decode(sample(model, tokenizer.encode(options.prompt).ids, options.sample))
    print("".join(each if each.isprintable() or each in "\n\t" else "\ufffd" for each in written))


def main() -> None:
    options = parse_options()
    try:
        with lazy.memory_budget(options.budget):
            run(options)
    except KeyError as error:
        raise SystemExit(f"error: config.json has no {error}") from None
    except (OSError, ValueError, lazy.BudgetError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
