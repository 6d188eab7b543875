"""Trains a small byte-level GPT on a text file, then lets it write.

Under `mpiexec -n 2`, the ranks share each batch.
"""

from __future__ import annotations

import argparse
import contextlib
import math
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm

import lazy
from lazy import distributed, nn
from lazy.nn.functional import cross_entropy

BYTES = 256
HELD_OUT_SHARE = 10  # One block of text in this many is never trained on.
WARM_UP_SHARE = 0.1


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: lazy.Tensor) -> lazy.Tensor:
        seen = self.norm(x)
        attended, _ = self.attention(seen, seen, seen, need_weights=False, is_causal=True)
        x = x + self.dropout(attended)
        return x + self.dropout(self.mlp(x))


class GPT(nn.Module):
    def __init__(self, context: int, width: int, heads: int, layers: int, dropout: float) -> None:
        self.embedding = nn.Embedding(BYTES, width)
        self.embedding.weight = nn.Parameter(lazy.random.normal((BYTES, width), scale=0.1))
        self.positions = nn.Parameter(lazy.random.normal((context, width), scale=0.1))
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, BYTES))

    def forward(self, tokens: np.ndarray) -> lazy.Tensor:
        """The logits of the byte after each of the tokens, which are (batch, context)."""
        return self.head(self.blocks(self.embedding(tokens) + self.positions))


def loss_on(model: GPT, windows: np.ndarray) -> lazy.Tensor:
    return cross_entropy(model(windows[:, :-1]).reshape(-1, BYTES), windows[:, 1:].ravel())


def train(model: GPT, text: np.ndarray, options: argparse.Namespace) -> None:
    windows = np.lib.stride_tricks.sliding_window_view(text, options.context + 1)
    random = np.random.default_rng(options.seed)
    optimizer = lazy.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
    samples = len(distributed.shard(range(options.batch)))
    distributed.data_parallel(optimizer, samples=samples, shard_state=options.shard_state)
    state = {"model": model, "optimizer": optimizer, "batches": random}
    losses = resume(options.checkpoint, state)
    launches: Counter[str] = Counter()
    compiles = last_compile = peak_bytes = 0

    steps = range(len(losses) + 1, options.steps + 1)
    look = {"unit": "step", "mininterval": 0.5, "disable": distributed.rank() > 0}
    for step in (progress := tqdm(steps, initial=len(losses), total=options.steps, **look)):
        done = step / (options.steps + 1)
        optimizer.param_groups[0]["lr"] = options.lr * min(done / WARM_UP_SHARE, 1, 2 * (1 - done))
        with lazy.profile() as profile:
            loss = loss_on(model, distributed.shard(random.choice(windows, options.batch)))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            mean = distributed.all_reduce(loss.detach() * (samples / options.batch))
            if step == options.steps:
                plan = lazy.explain(mean)  # The whole step: loss, gradients and update.
            losses.append(mean.item())
        progress.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
        launches.update(event.device for event in profile.events)
        peak_bytes = max(peak_bytes, profile.peak_bytes)
        if profile.compiles:
            compiles, last_compile = compiles + profile.compiles, step
        if options.checkpoint and (step % options.save_every == 0 or step == options.steps):
            distributed.save_checkpoint(options.checkpoint, **state, losses=losses)

    if distributed.rank() > 0 or not steps:
        return
    places = " and ".join(f"{count} on {device}" for device, count in launches.items())
    print(f"Kernel launches: {places}. Compiled {compiles}, the last in step {last_compile}.")
    print(f"Peak memory: {peak_bytes / 1e6:.1f} MB.")
    try:
        plan.save(options.page, profile=profile)
    except OSError as error:
        print(f"Could not write {options.page}: {error.strerror}.")
    else:
        print(f"Open {options.page} to see the kernels of a step, and where its memory goes.")


def resume(checkpoint: Path | None, state: dict[str, object]) -> list[float]:
    """Restores the state, if there is a checkpoint yet. Gives the losses so far."""
    if not (checkpoint and checkpoint.exists()):
        return []
    try:
        losses = lazy.load_checkpoint(checkpoint, **state)["losses"]
    except (ValueError, OSError) as error:
        raise SystemExit(f"--checkpoint: {error}") from None
    if distributed.rank() == 0:
        print(f"Resuming after step {len(losses)}.")
    return losses


@lazy.no_grad()
def held_out_loss(model: GPT, text: np.ndarray, context: int, batch: int) -> float:
    windows = np.lib.stride_tricks.sliding_window_view(text, context + 1)[::context]
    batches = [windows[start : start + batch] for start in range(0, len(windows), batch)]
    return sum(loss_on(model, each).item() * len(each) for each in batches) / len(windows)


@lazy.no_grad()
def sample(model: GPT, prompt: np.ndarray, count: int, temperature: float = 0.7) -> str:
    """Continues a prompt that fills the model's context."""
    written = list(prompt)
    for _ in range(count):
        logits = model(np.array([written[-len(prompt) :]], np.uint8))[0, -1]
        written.append(lazy.random.categorical(logits / temperature).item())
    text = bytes(written[len(prompt) :]).decode(errors="replace")
    return "".join(each if each.isprintable() or each in "\n\t" else "\ufffd" for each in text)


def prose_from(text: np.ndarray, length: int) -> np.ndarray:
    """The window with the most lower-case letters, so that the sample does not begin in a table."""
    letters = np.cumsum((text >= ord("a")) & (text <= ord("z")))
    start = int(np.argmax(letters[length:] - letters[:-length])) + 1
    return text[start : start + length]


def bigram_entropy(text: np.ndarray) -> float:
    """The least loss on this text of any model that sees only one byte back."""
    pairs = np.bincount(text[:-1].astype(int) * BYTES + text[1:], minlength=BYTES**2)
    counts = pairs.reshape(BYTES, BYTES)
    first, second = np.nonzero(counts)
    seen = counts[first, second]
    return float((seen * np.log(counts.sum(axis=1)[first] / seen)).sum() / seen.sum())


def split_text(text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The text to train on and the text held out, which comes from all over the file."""
    held = np.arange(len(text)) * (10 * HELD_OUT_SHARE) // len(text) % HELD_OUT_SHARE == 0
    return text[~held], text[held]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> tuple[argparse.Namespace, bytes]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument(
        "file", nargs="?", type=Path, help="any text; else Python's own help topics"
    )
    parser.add_argument("--steps", type=positive, default=700, help="optimizer steps")
    parser.add_argument("--batch", type=positive, default=24, help="windows of text in a step")
    parser.add_argument("--context", type=positive, default=64, help="bytes in a window")
    parser.add_argument("--width", type=positive, default=128, help="features of each byte")
    parser.add_argument("--heads", type=positive, default=4, help="attention heads")
    parser.add_argument("--layers", type=positive, default=3, help="transformer blocks")
    parser.add_argument("--dropout", type=float, default=0.0, help="share of features dropped")
    parser.add_argument("--lr", type=float, default=4e-3, help="peak learning rate")
    parser.add_argument("--sample", type=positive, default=400, help="bytes to generate")
    parser.add_argument("--seed", type=int, default=0, help="seed of weights and batches")
    parser.add_argument("--budget", help="memory for the engine, as in 40MB")
    parser.add_argument("--checkpoint", type=Path, help="a .safetensors file to save and resume")
    parser.add_argument("--save-every", type=positive, default=100, help="steps between saves")
    parser.add_argument("--shard-state", action="store_true", help="split AdamW's state by rank")
    parser.add_argument(
        "--page", type=Path, default="plan.html", help="where to draw a step's plan"
    )
    options = parser.parse_args()
    try:
        data = options.file.read_bytes() if options.file else "\n".join(topics.values()).encode()
    except OSError as error:
        parser.error(f"cannot read {options.file}: {error.strerror}")
    if len(data) < (least := HELD_OUT_SHARE * (options.context + 11)):
        parser.error(f"the text has {len(data)} bytes, and this --context needs {least}")
    if (path := options.checkpoint) and not (
        path.parent.is_dir() and path.suffix == ".safetensors"
    ):
        parser.error("--checkpoint must end in .safetensors, and its folder must exist")
    if options.page.suffix != ".html":
        parser.error("--page must end in .html")
    if options.batch < distributed.size():
        parser.error("--batch must give each rank a window")
    if options.width % options.heads:
        parser.error("--width must be a multiple of --heads")
    if not (0 <= options.dropout < 1 and 0 < options.lr < math.inf and options.seed >= 0):
        parser.error("--dropout must be in [0, 1), --lr positive, and --seed not negative")
    return options, data


def run(options: argparse.Namespace, data: bytes) -> None:
    text = np.frombuffer(data, np.uint8)
    training, held_out = split_text(text)
    lazy.random.seed(options.seed)
    model = GPT(options.context, options.width, options.heads, options.layers, options.dropout)
    if distributed.rank() == 0:
        weights = sum(each.size for each in model.parameters())
        print(f"{len(text):,} bytes of text, {weights:,} weights, {distributed.size()} rank(s)")

    train(model, training, options)
    if distributed.rank() > 0:
        return
    model.eval()
    loss = held_out_loss(model, held_out, options.context, options.batch)
    print(f"Held-out loss: {loss:.3f} nats a byte. Bigram entropy: {bigram_entropy(text):.3f}.")
    print(f"Sample:\n{sample(model, prose_from(held_out, options.context), options.sample)}")


def main() -> None:
    options, data = parse_options()
    with contextlib.ExitStack() as contexts:
        try:
            if options.budget is not None:
                contexts.enter_context(lazy.memory_budget(options.budget))
        except ValueError as error:
            raise SystemExit(f"--budget: {error}") from None
        try:
            run(options, data)
        except lazy.BudgetError as error:
            raise SystemExit(f"--budget: {error}") from None


if __name__ == "__main__":
    main()
