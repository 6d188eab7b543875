"""Trains on one global batch in each way that it is told. Prints losses and memory, as JSON."""

import contextlib
import gc
import json
import sys

import numpy as np

import lazy
from examples.train_gpt import GPT, loss_on
from lazy import distributed, nn, optim
from lazy.devices.usage import Usage

RANK, STEPS = distributed.rank(), 8
WINDOWS = np.frombuffer(b"the cat sat on the mat, and the dog ate the log. " * 64, np.uint8)
WINDOWS = WINDOWS[: len(WINDOWS) // 17 * 17].reshape(-1, 17)


def trained(
    make_optimizer=lambda weights: optim.AdamW(weights, 0.01, eps=1e-5),
    batches=(12,),
    is_weighted=False,
    passes=1,
    clip=None,
    budget=None,
    resumes_at=None,
    wrap=lambda step: step,
    **options,
):
    def fresh():
        model = GPT(context=16, width=32, heads=2, layers=1, dropout=0)
        optimizer = make_optimizer(model.parameters())
        samples = (lambda: len(mine)) if is_weighted else None
        distributed.data_parallel(optimizer, samples=samples, bucket_size="16kB", **options)
        return model, optimizer

    @wrap
    def step(mine):
        for _ in range(passes):
            (loss := loss_on(model, mine)).backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    gc.collect()
    lazy.random.seed(0)
    (model, optimizer), losses = fresh(), []
    for number in range(STEPS):
        if number == resumes_at:
            distributed.save_checkpoint(sys.argv[1], model=model, optimizer=optimizer)
            model, optimizer = fresh()
            lazy.load_checkpoint(sys.argv[1], model=model, optimizer=optimizer)
        batch = np.random.default_rng(number).choice(WINDOWS, batches[number % len(batches)])
        mine = distributed.shard(batch)
        limit = lazy.memory_budget(budget) if budget else contextlib.nullcontext()
        with limit, lazy.profile() as profile:
            loss = step(mine)
            share = lazy.where(len(mine) > 0, loss.detach() * len(mine) / len(batch), 0)
            overall = distributed.all_reduce(share)
            if RANK == 0:  # No other rank ever asks for a value.
                losses.append(overall.item())
    weights = lazy.concat([each.detach().flatten() for each in model.parameters()])
    copies = distributed.all_gather(weights[None]).numpy()
    held = Usage.live
    optimizer.state.clear()
    return {
        "losses": losses,
        "calls": STEPS - getattr(step, "replays", 0),
        "drift": float(abs(copies - copies[0]).max()),
        "state bytes": distributed.all_gather(held - Usage.live).tolist(),
        "launches": profile.launches,
    }


RUNS = {
    "even": {},
    "uneven": {"batches": (7, 13), "is_weighted": True},
    "sharded": {"shard_state": True},
    "sharded and resumed": {"shard_state": True, "resumes_at": 3},
    "jitted": {"batches": (7, 7, 7, 13), "is_weighted": True, "wrap": lazy.jit},
    "rank 0 on a budget": {
        "batches": (96,),
        "shard_state": True,
        "budget": "1.5MB" if RANK == 0 else None,
    },
    "an empty shard": {"batches": (1, 7), "is_weighted": True, "device": "numpy"},
    "sharded LAMB": {
        "make_optimizer": lambda weights: optim.LAMB(weights, 0.03, eps=1e-4),
        "shard_state": True,
        "device": "numpy",
    },
    "accumulated and clipped": {
        "make_optimizer": lambda weights: optim.SGD(weights, 0.5, momentum=0.9),
        "passes": 2,
        "clip": 0.5,
        "device": "numpy",
    },
}

if __name__ == "__main__":
    results = {}
    for name in sys.argv[2:]:
        with lazy.use_device(RUNS[name].pop("device", "cpu")):
            results[name] = trained(**RUNS[name])
    if RANK == 0:
        print(json.dumps(results))
