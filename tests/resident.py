"""Runs random programs under random budgets, and prints by how much resident memory outgrew each.

`python -m tests.resident 0 500` runs those seeds. It needs Linux, and a process of its own.
"""

import contextlib
import ctypes
import gc
import json
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import lazy
from lazy import fft, linalg
from lazy.devices.shortage import release_pools

OVERHEAD_BYTES = 150_000_000  # As the manual states it, from just after `import lazy`.
SLACK_BYTES = 12_000_000  # Once all code has been loaded.
SIDE = 32  # Of the matrices in a stack.
BYTES = 16 << 20  # Of a program's input.


def stack(x):
    return x.reshape(-1, SIDE, SIDE)


def definite(x):
    return stack(x) @ stack(x).mT + lazy.eye(SIDE, dtype=x.dtype)


def taken(x, axis):
    return lazy.take_along_axis(x, lazy.argsort(x, axis), axis)


def written(x):
    y = x.copy()
    y[::2] = y[1::2] * 2
    return y


# Each gives as many elements as it takes, of which there is a power of 2.
STEPS = {
    "tanh": lambda x: lazy.tanh(x) * x + 1,
    "where": lambda x: lazy.where(x > 0, x, lazy.sigmoid(x)),
    "half": lambda x: (x.astype(lazy.bfloat16) * 2).astype(x.dtype),
    "softmax": lambda x: lazy.nn.functional.softmax(x),
    "centre": lambda x: x - x.mean(0),
    "transpose": lambda x: x.T.reshape(x.shape),
    "roll": lambda x: lazy.roll(x, 3, 0),
    "write": written,
    "matmul": lambda x: stack(x) @ stack(x)[0],
    "gradient": lazy.grad(lambda x: (lazy.sort(x) * x).sum()),
    "cumsum": lambda x: x.cumsum(1),
    "cumsum down": lambda x: x.cumsum(0),
    "cumsum flat": lambda x: x.flatten().cumsum(),
    "sort": lazy.sort,
    "sort down": lambda x: lazy.sort(x, 0, descending=True),
    "sort flat": lambda x: lazy.sort(x, None),
    "argsort": lambda x: taken(x, 1),
    "argsort flat": lambda x: taken(x.flatten(), 0),
    "partition": lambda x: lazy.partition(x, 5),
    "searchsorted": lambda x: lazy.searchsorted(lazy.sort(x[0]), x),
    "isin": lambda x: lazy.isin((x * 99).astype(int), lazy.arange(0, 99, 3)),
    "fft": lambda x: fft.fft(x).real,
    "rfft": lambda x: fft.irfft(fft.rfft(x, axis=0) * 2, axis=0),
    "fft2": lambda x: abs(fft.fft2(stack(x))),
    "fft flat": lambda x: fft.fft(x.flatten()).imag,
    "qr": lambda x: linalg.qr(stack(x))[0],
    "qr tall": lambda x: linalg.qr(x.reshape(-1, SIDE))[0],
    "cholesky": lambda x: linalg.cholesky(definite(x)),
    "solve": lambda x: linalg.solve(definite(x), stack(x)),
    "inv": lambda x: linalg.inv(definite(x)),
    "svd tall": lambda x: linalg.svd(x.reshape(-1, SIDE), full_matrices=False)[0],
    "special": lambda x: lazy.special.j0(x),
    "random": lambda x: x + lazy.random.uniform(x.shape[1:], dtype=x.dtype),
}
ENDS = {
    "whole": lambda x: x,
    "sum": lambda x: x.sum(0),
    "median": lazy.median,
    "quantiles": lambda x: lazy.quantile(x, [0.1, 0.9], axis=1),
    "topk": lambda x: lazy.topk(x.flatten(), 100).values,
    "histogram": lambda x: lazy.histogram(x, 50, (-3, 3))[0],
    "bins by rule": lambda x: lazy.histogram_bin_edges(x, "doane"),
    "unique": lazy.unique,
    "unique counts": lambda x: lazy.unique_counts((x * 9).astype(lazy.int32)).counts,
    "mask": lambda x: x[x > 0],
    "slogdet": lambda x: linalg.slogdet(stack(x))[1],
}
SOURCES = ["memory", "mapped", "compressed"]


def resident(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def peak_of(work):
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
    work()
    return resident("VmHWM")


def random_case(seed):
    draw = random.Random(seed)
    return {
        "source": draw.choice(SOURCES),
        "columns": draw.choice([64, 1024, 16384]),
        "steps": draw.sample(sorted(STEPS), draw.randint(1, 2)),
        "end": draw.choice(sorted(ENDS)),
        "device": draw.choice([None, "cpu", "numpy"]),
        "budget": int(BYTES * 2 ** draw.uniform(-1, 2.5)),
        "spills": draw.random() < 0.2,
        "saves": draw.random() < 0.2,
    }


def write_inputs(folder):
    values = np.random.default_rng(0).standard_normal(BYTES // 4, np.float32)
    np.save(folder / "mapped.npy", values)
    np.savez_compressed(folder / "compressed.npz", x=values.round())


def run(folder, budget, source, columns, steps, end, device, spills, saves):
    with (
        lazy.memory_budget(budget, spill_dir=folder if spills else None),
        lazy.use_device(device) if device else contextlib.nullcontext(),
    ):
        if source == "memory":
            x = lazy.sin(lazy.arange(BYTES // 4, dtype=lazy.float32)).realize()
        elif source == "mapped":
            x = lazy.load(folder / "mapped.npy")
        else:
            x = lazy.load(folder / "compressed.npz")["x"]
        x = x.reshape(-1, columns)
        for name in steps:
            x = STEPS[name](x).reshape(x.shape).astype(x.dtype)
        x = ENDS[end](x)
        lazy.save(folder / "result.npy", x) if saves else x.realize()


def measured(folder, case):
    """The peak. If no file is mapped, also the growth in a second run, which loads no code."""
    release_pools()  # The last program's budget allowed them, and the peak would start with them.
    while True:
        try:
            peak = peak_of(lambda: run(folder, **case))
            break
        except lazy.BudgetError as refusal:  # The least budget leaves the least room for error.
            assert refusal.minimum_bytes > case["budget"]
            case["budget"] = refusal.minimum_bytes
    if case["source"] == "mapped" or case["spills"] or case["saves"]:
        return peak, 0
    gc.collect()
    release_pools()
    ctypes.CDLL(None).malloc_trim(0)
    before = resident("VmRSS")
    return peak, peak_of(lambda: run(folder, **case)) - before


def main(seeds):
    start = resident("VmRSS")
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        for seed in seeds:
            peak, growth = measured(folder, case := random_case(seed))
            over = {"overhead": peak - start - case["budget"], "slack": growth - case["budget"]}
            print(json.dumps({"seed": seed, **over, **case}), flush=True)


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])))
