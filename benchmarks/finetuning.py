"""Times a full fine-tune of SmolLM2-135M with `lazy.torch` beside PyTorch, each in its own process.

Run it as `python -m benchmarks.finetuning [ways]`. A way is `eager`, `checkpointing`, `lazy`, or a
budget such as `3GB`. A tiny step makes the optimizer's state, and a whole one warms up.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import time
from typing import Any

# PyTorch is quickest when glibc keeps what it frees, and smallest when it does not.
KEEP_FREED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 35),
    "MALLOC_ARENA_MAX": "1",
}


def measure(way: str, options: argparse.Namespace) -> dict[str, Any]:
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
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    seconds, losses = [], []
    with budget:
        for shape in [(1, 8), *[(4, options.length)] * (1 + options.steps)]:
            start, batch = time.perf_counter(), torch.randint(40_000, shape)
            loss = model(batch, labels=batch, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            seconds.append(time.perf_counter() - start)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"seconds": seconds[1:], "loss": losses[-1], "resident": resident}


def in_own_process(way: str, steps: int, settings: dict[str, str]) -> Any:
    command = [sys.executable, "-m", "benchmarks.finetuning", *sys.argv[1:]]
    command += ["--only", way, "--steps", str(steps)]
    usual = {name: value for name, value in os.environ.items() if name not in KEEP_FREED}
    return json.loads(subprocess.check_output(command, env=usual | settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=["eager", "lazy", "checkpointing", "3GB"])
    parser.add_argument("--steps", type=int, default=2, help="warm steps, of which the best counts")
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        return print(json.dumps(measure(options.only, options)))
    print(f"{'':14} {'first s':>8} {'warm s':>8} {'resident GB':>12} {'last loss':>10}")
    for way in options.ways:
        is_pytorch = way in ("eager", "checkpointing")
        found = in_own_process(way, options.steps, KEEP_FREED if is_pytorch else {})
        if way == "checkpointing":
            found["resident"] = in_own_process(way, 0, {})["resident"]
        first, *warm = found["seconds"]
        times = f"{first:8.2f} {min(warm):8.2f}"
        print(f"{way:14} {times} {found['resident']:12.2f} {found['loss']:10.5f}", flush=True)


if __name__ == "__main__":
    main()
