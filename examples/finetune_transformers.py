"""Fine-tunes an unmodified Hugging Face model on a text, with PyTorch's own loop, within a budget.

    python examples/finetune_transformers.py [text file] --budget 3GB --save tuned

With no file it learns the documentation that comes with Python.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lazy


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", nargs="?", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--budget", default="3GB")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--prompt", default="A class definition")
    parser.add_argument("--save", type=Path, help="a folder for the tuned model")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    text = options.text.read_text("utf-8") if options.text else "\n".join(topics.values())
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < options.length:
        raise SystemExit(f"the text has {len(tokens)} tokens, and --length is {options.length}")
    windows = tokens.unfold(0, options.length, 1)

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).train()
    model = lazy.torch.to_lazy(model)  # This line and the next are all that is not plain PyTorch.
    with lazy.memory_budget(options.budget):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        for step in range(1, options.steps + 1):
            start = time.perf_counter()
            batch = windows[torch.randint(len(windows), (options.batch,))]
            loss = model(batch, labels=batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            print(f"step {step}: loss {loss.item():.3f} in {time.perf_counter() - start:.1f} s")

    if options.save:
        model.save_pretrained(options.save)
        tokenizer.save_pretrained(options.save)
    prompt = tokenizer(options.prompt, return_tensors="pt")
    print(tokenizer.decode(model.eval().generate(**prompt, max_new_tokens=30)[0]))


if __name__ == "__main__":
    try:
        main()
    except (lazy.BudgetError, OSError) as error:
        raise SystemExit(str(error)) from None
