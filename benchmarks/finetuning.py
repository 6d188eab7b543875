"""Times a full fine-tune of SmolLM2-135M with `lazy.torch` beside PyTorch, each in its own process.

Run it as `python -m benchmarks.finetuning [ways]`. A way is `eager`, `checkpointing`, `lazy`, or a
budget such as `2GB`. For times, and not for memory, add `--keep-freed`, which speeds PyTorch up.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import resource
import subprocess
import sys
import time

KEEP_FREED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 35),
    "MALLOC_ARENA_MAX": "1",
}


def measure(way: str, options: argparse.Namespace) -> str:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M", dtype=torch.float32, num_hidden_layers=options.layers
    ).train()
    budget: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if way == "checkpointing":
        model.activation_checkpointing_enable()
    elif way != "eager":
        import lazy

        lazy.torch.to_lazy(model)
        budget = budget if way == "lazy" else lazy.memory_budget(way)
    torch.manual_seed(0)
    optimizer, seconds = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True), []
    with budget:
        for _ in range(options.steps):
            start, batch = time.perf_counter(), torch.randint(40_000, (4, options.length))
            loss = model(batch, labels=batch, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            value = loss.item()
            seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    times = ", ".join(f"{each:.1f}" for each in seconds)
    return f"{way:14} steps of {times} s; {peak:.2f} GB resident at most; last loss {value:.5f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=["eager", "lazy", "checkpointing", "3GB"])
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--keep-freed", action="store_true")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        return print(measure(options.only, options))
    for way in options.ways:
        command = [sys.executable, "-m", "benchmarks.finetuning", *sys.argv[1:], "--only", way]
        subprocess.run(
            command, check=True, env=os.environ | KEEP_FREED if options.keep_freed else None
        )


if __name__ == "__main__":
    main()
