"""Tunes a Llama-style model beside PyTorch, and measures each process's peak from outside.

A way is an engine (`torch`, `lazy` or `lazy.torch`), a dtype for the activations, and perhaps bits,
as in `lazy:bfloat16:4`. The bits are those of the frozen weights or, with --full, of the moments.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.finetuning import KEEP_FREED
from benchmarks.llamas import RANDOM_7B, in_own_process, prepared

WAYS = ["torch:float32", "lazy:float32", "lazy.torch:bfloat16"]
TARGETS, RANK = ["q_proj", "v_proj"], 8
LORA_RATE, FULL_RATE = 1e-3, 5e-5

Loss = Callable[[np.ndarray], Any]


def _seed_adapters(library: Any, model: Any) -> None:
    random = np.random.default_rng(0)
    with library.no_grad():
        for name, each in model.named_parameters():
            if "lora_A" in name:
                drawn = random.uniform(-1, 1, each.shape) * each.shape[1] ** -0.5
                each[...] = library.asarray(drawn.astype(np.float32))


def _ours(dtype: str, bits: int | None, options: argparse.Namespace) -> tuple[Any, Loss, Any]:
    import lazy
    from examples.finetune_llama import pretrained

    model = pretrained(options.folder, getattr(lazy, dtype))
    if options.full:
        weights = model.to(getattr(lazy, dtype)).parameters()
        return lazy, model.loss, lazy.optim.AdamW(weights, FULL_RATE, state_bits=bits or 32)
    lazy.nn.add_lora(model, TARGETS, RANK, 2 * RANK)
    _seed_adapters(lazy, model)
    if bits:  # Even so they exceed the budget, and must stream from a file of their own.
        state = lazy.nn.quantize(model, bits).state_dict()
        lazy.save(path := options.tokens.with_suffix(".safetensors"), state)
        model.load_state_dict(lazy.load(path))
        del state
    adapters = [each for each in model.parameters() if each.requires_grad]
    return lazy, model.loss, lazy.optim.AdamW(adapters, LORA_RATE)


def _pytorchs(dtype: str, is_moved: bool, options: argparse.Namespace) -> tuple[Any, Loss, Any]:
    import torch
    from transformers import LlamaForCausalLM, logging

    logging.disable_progress_bar()
    model = LlamaForCausalLM.from_pretrained(options.folder, dtype=getattr(torch, dtype)).train()
    if not options.full:
        import peft

        lora = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=TARGETS)
        _seed_adapters(torch, model := peft.get_peft_model(model, lora))
    if is_moved:
        import lazy

        model = lazy.torch.to_lazy(model)

    def loss(windows: np.ndarray) -> Any:
        tokens = torch.tensor(windows)
        logits = model(tokens[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits[0].float(), tokens[0, 1:])

    weights = [each for each in model.parameters() if each.requires_grad]
    rate = FULL_RATE if options.full else LORA_RATE
    return torch, loss, torch.optim.AdamW(weights, rate, fused=True)


def measure(way: str, options: argparse.Namespace) -> dict[str, Any]:
    if way == "imports":
        from transformers import LlamaForCausalLM  # noqa: F401

        return {}
    engine, dtype, *bits = way.split(":")
    tokens, length = np.load(options.tokens), options.length + 1
    windows = tokens[: len(tokens) // length * length].reshape(-1, 1, length)
    with contextlib.ExitStack() as blocks:
        if engine != "torch":
            import lazy

            blocks.enter_context(lazy.memory_budget(options.budget))
        if engine == "lazy":
            library, loss_of, optimizer = _ours(dtype, int(bits[0]) if bits else None, options)
        else:
            library, loss_of, optimizer = _pytorchs(dtype, engine != "torch", options)
        with library.no_grad():
            held_out = [loss_of(each).item() for each in windows[::-1][: options.held_out]]
        seconds, losses = [], []
        for step in range(options.steps):
            for path in options.folder.glob("*.safetensors") if options.cold else ():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            start = time.perf_counter()
            loss = loss_of(windows[step % options.windows])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            seconds.append(time.perf_counter() - start)
    return {"seconds": seconds, "losses": losses, "held_out": held_out}


def compare(options: argparse.Namespace, scratch: Path) -> None:
    folder, tokens = prepared(options.model, scratch)

    def run(way: str, *more: object, **settings: str) -> tuple[Any, float]:
        inputs = "--only", way, "--folder", folder, "--tokens", tokens
        return in_own_process("benchmarks.tuning", *sys.argv[1:], *inputs, *more, **settings)

    if any("torch" in way for way in options.ways):
        print(f"Importing PyTorch and transformers takes {run('imports')[1]:.0f} MB.\n")
    print("| | First step, s | Warm step, s | Resident MB | Perplexity before | Losses |")
    print("|---|--:|--:|--:|--:|---|")
    for way in options.ways:
        # PyTorch is quickest when glibc keeps what it frees, and smallest when it does not.
        is_timed = way.startswith("torch") and not options.full
        found, resident = run(way, **KEEP_FREED if is_timed else {})
        (first, *warm), held_out = found["seconds"], found["held_out"]
        perplexity = f"{math.exp(np.mean(held_out)):.2f}" if held_out else ""
        losses = " ".join(f"{each:.3f}" for each in found["losses"])
        cells = way, f"{first:.1f}", f"{min(warm):.2f}", f"{resident:.0f}", perplexity, losses
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("ways", nargs="*", default=WAYS)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-1.7B",
        help=f"a name, a folder, or {RANDOM_7B}, which writes 13.5 GB of Llama-2-7B's shape; "
        f"{RANDOM_7B}/8 has 8 of its 32 layers",
    )
    parser.add_argument("--scratch", type=Path, help="a folder that keeps that model for next time")
    parser.add_argument("--budget", default="250MB")
    parser.add_argument("--full", action="store_true", help="tune every weight, with no adapter")
    parser.add_argument("--steps", type=int, default=4, help="of which the best warm one counts")
    parser.add_argument("--windows", type=int, default=1, help="of text, which the steps go round")
    parser.add_argument("--held-out", type=int, default=0, help="windows to find the perplexity on")
    parser.add_argument("--cold", action="store_true", help="each step starts from the disk")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    for name in ("--folder", "--tokens"):
        parser.add_argument(name, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        return print(json.dumps(measure(options.only, options)))
    with tempfile.TemporaryDirectory() as temporary:
        compare(options, options.scratch or Path(temporary))


if __name__ == "__main__":
    main()
