"""Times programs whose lengths change, beside PyTorch, transformers and NumPy.

Generation downloads SmolLM2-135M.
"""

from __future__ import annotations

import gc
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import lazy
from benchmarks.command import run_chosen
from benchmarks.compare import BEST_CONDITIONS
from examples import finetune_llama
from examples.finetune_llama import Llama
from lazy import nn
from lazy.nn import functional as F

MODEL = "HuggingFaceTB/SmolLM2-135M"
SIX_LAYERS = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 6,
    "vocab_size": 49152,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e5,
}
FIRST_LENGTHS, NEW_LENGTHS = (96, 128, 71), (113, 64, 150, 89, 121, 77)
PROMPT = [504, 1463, 282, 4649, 314, 7042, 30, 657, 314, 260, 3995, 2240]
TOKENS = 128


class SmallGpt(nn.Module):
    def __init__(self, words: int = 512, width: int = 128, layers: int = 4) -> None:
        self.tokens, self.places = nn.Embedding(words, width), nn.Embedding(1024, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words)

    def forward(self, tokens: lazy.Tensor) -> lazy.Tensor:
        x = self.tokens(tokens) + self.places.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.head(self.norm(x))


def seconds(run: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - started


def new_and_known(name: str, step: Callable[[Any], Any], batch: int, words: int) -> None:
    """Each new length is run seven times. The first is new, and the last three are known."""
    random = np.random.default_rng(0)

    def timed(length: int) -> float:
        windows = random.integers(words, size=(batch, length + 1))
        return seconds(lambda: step(windows).item())

    for length in (FIRST_LENGTHS[0], *FIRST_LENGTHS):  # The first step also makes the moments.
        timed(length)
    runs = [[timed(length) for _ in range(7)] for length in NEW_LENGTHS]
    new, known = [each[0] for each in runs], [statistics.median(each[-3:]) for each in runs]
    ratios = np.divide(new, known)
    print(
        f"| {name} | {1000 * statistics.mean(known):.0f} | {1000 * statistics.mean(new):.0f} "
        f"| {sum(new) / sum(known):.2f} | {np.median(ratios):.2f} | {max(ratios):.2f} |",
        flush=True,
    )


def train(make: Callable[[], nn.Module], batch: int, words: int) -> None:
    print("| | Known length, ms | New length, ms | Ratio | Median ratio | Worst ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    model = make()
    optimizer = lazy.optim.AdamW(model.parameters(), 1e-4)

    def step(windows: Any) -> lazy.Tensor:
        windows = lazy.asarray(windows)
        loss = F.cross_entropy(model(windows[:, :-1]).reshape(-1, words), windows[:, 1:].ravel())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    new_and_known("lazy", step, batch, words)
    model = make()
    optimizer = lazy.optim.AdamW(model.parameters(), 1e-4)
    gc.collect()
    new_and_known("lazy, jit", lazy.jit(step), batch, words)


def small_gpt() -> None:
    print("\nFour layers of width 128, on batches of 8\n")
    train(SmallGpt, 8, 512)


def six_layers() -> None:
    print("\nSix layers of SmolLM2-135M's shape, on batches of 2\n")
    train(
        lambda: Llama(SIX_LAYERS | {"tie_word_embeddings": True}),
        2,
        words := int(SIX_LAYERS["vocab_size"]),
    )
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    twin = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SIX_LAYERS, tie_word_embeddings=True)
    )
    optimizer = torch.optim.AdamW(twin.parameters(), 1e-4, fused=True)

    def step(windows: Any) -> Any:
        tokens = torch.from_numpy(windows)
        logits = twin(tokens[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    new_and_known("transformers", step, 2, words)


def generated(next_token: Callable[[list[int]], int]) -> tuple[list[int], list[float]]:
    """The tokens that follow the prompt, and the time that each took."""
    tokens, times = [], []
    for _ in range(TOKENS):
        started = time.perf_counter()
        tokens.append(next_token(tokens[-1:] or PROMPT))
        times.append(time.perf_counter() - started)
    return tokens, times


def generation() -> None:
    """Greedy, in float32. Both keep their caches by concatenation."""
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    folder = finetune_llama.folder_of(MODEL)
    model = finetune_llama.pretrained(folder).float()
    lazy.realize(model.parameters())
    twin = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def ours() -> Callable[[list[int]], int]:
        cache = lazy.nn.KVCache()
        return lambda new: int(model(lazy.asarray([new]), cache)[0, -1].argmax().item())

    def theirs() -> Callable[[list[int]], int]:
        cache = transformers.DynamicCache()
        return lambda new: int(
            twin(torch.tensor([new]), past_key_values=cache).logits[0, -1].argmax()
        )

    print(f"\nSmolLM2-135M writes {TOKENS} tokens, twice\n")
    print(
        "| | Median token, ms | transformers' | Speed | In all, s | transformers' | Same tokens |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in ("First text", "Second text"):
        with lazy.no_grad(), torch.inference_mode():
            (tokens, times), (expected, peer) = generated(ours()), generated(theirs())
        median, peer_median = statistics.median(times), statistics.median(peer)
        print(
            f"| {name} | {1000 * median:.1f} | {1000 * peer_median:.1f} "
            f"| {peer_median / median:.2f} | {sum(times):.1f} | {sum(peer):.1f} "
            f"| {tokens == expected} |"
        )


def eliminated(xp: Any, matrix: Any, pivots: bool) -> Any:
    a = xp.asarray(matrix.copy())
    for k in range(len(a) - 1):
        if pivots and (row := k + int(xp.argmax(abs(a[k:, k])))) != k:
            a[[k, row]] = a[[row, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= xp.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.asarray(a)


def factorisation() -> None:
    print("\nLU by rank-one updates of `a[k:, k:]`, in float64\n")
    print(
        "| Rows | Pivots | NumPy, s | First run, s | Warm, s | Speed |\n|--:|---|--:|--:|--:|--:|"
    )
    for rows in (500, 1000, 1500):
        for pivots in (False, True):
            matrix = np.random.default_rng(0).normal(size=(rows, rows))
            matrix += 0 if pivots else rows * np.eye(rows)
            peer, first = (seconds(eliminated, xp, matrix, pivots) for xp in (np, lazy))
            peer, warm = (
                min(peer, seconds(eliminated, np, matrix, pivots)),
                seconds(eliminated, lazy, matrix, pivots),
            )
            print(
                f"| {rows} | {pivots} | {peer:.2f} | {first:.2f} | {warm:.2f} "
                f"| {peer / warm:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    if not BEST_CONDITIONS.items() <= os.environ.items():  # These are read when a process starts.
        os.execve(sys.executable, sys.orig_argv, os.environ | BEST_CONDITIONS)
    run_chosen("lengths", __doc__, [small_gpt, six_layers, generation, factorisation])
