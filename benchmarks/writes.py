"""Measures what a write of 400 elements costs in arrays of two sizes, forward and backward."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lazy
from benchmarks.command import run_chosen
from benchmarks.overhead import in_turns
from lazy.scheduler.placement.pins import ambient_device

SIDES, COUNT, TURNS = (400, 4000), 400, 50
_PLACES = np.random.default_rng(0).permutation(COUNT)

# The key of 400 elements at each turn.
KEYS: dict[str, Callable[[int], Any]] = {
    "row": lambda i: (i, slice(COUNT)),
    "column": lambda i: (slice(COUNT), i),
    "block": lambda i: (slice(i, i + 20), slice(i, i + 20)),
    "index arrays": lambda i: (_PLACES, (_PLACES + i) % COUNT),
    "indexed columns": lambda i: (slice(i, i + 20), _PLACES[i : i + 20]),
}


def _placements() -> Iterator[tuple[str, contextlib.AbstractContextManager[Any]]]:
    """The device that LAZY_DEVICE names; without one, no pin and then each host device."""
    yield ambient_device() or "auto", contextlib.nullcontext()
    if not ambient_device():
        yield from ((name, lazy.use_device(name)) for name in ("numpy", "cpu"))


def _report(label: str, runs: dict[str, Callable[[], Any]]) -> None:
    in_turns(runs, 2)
    small, large = (1e6 * seconds / TURNS for seconds in in_turns(runs, 7).values())
    print(f"{label:48} {small:6.0f} and {large:6.0f} µs a write, {large / small:.2f}x")


def forward() -> None:
    def write(x: lazy.Tensor, key_at: Callable[[int], Any], reads: bool) -> None:
        for i in range(TURNS):
            x[key_at(i)] = next(values)
            if reads:
                x[i, i].item()
        x.realize()

    values = itertools.count(1.0)
    for device, placement in _placements():
        with placement:
            for (name, key_at), reads in itertools.product(KEYS.items(), (True, False)):
                runs = {
                    str(n): partial(write, lazy.zeros((n, n), np.float32), key_at, reads)
                    for n in SIDES
                }
                _report(f"{device}, {name}, {'each read' if reads else 'none read'}", runs)


def backward() -> None:
    """A gradient is a whole array, so this leaves out the time of the same loop at half length."""

    def reading(x: lazy.Tensor, key_at: Callable[[int], Any], turns: int) -> lazy.Tensor:
        return sum((lazy.tanh(x[key_at(i)]).sum() for i in range(turns)), lazy.zeros((), x.dtype))

    def writing(x: lazy.Tensor, key_at: Callable[[int], Any], turns: int) -> lazy.Tensor:
        out = lazy.zeros(x.shape, x.dtype)
        for i in range(turns):
            out[key_at(i)] = lazy.tanh(x[key_at(i)])
        return (out * out).sum()

    def differentiate(loss_of: Callable[..., lazy.Tensor], x: lazy.Tensor, *rest: Any) -> None:
        lazy.grad(loss_of)(x, *rest).realize()

    for device, placement in _placements():
        with placement:
            arrays = [lazy.random.normal((side, side)).realize() for side in SIDES]
            for (name, key_at), loss_of in itertools.product(KEYS.items(), (reading, writing)):
                runs = {
                    f"{len(x)} {turns}": partial(differentiate, loss_of, x, key_at, turns)
                    for x, turns in itertools.product(arrays, (3 * TURNS, 6 * TURNS))
                }
                in_turns(runs, 1)
                a, b, c, d = (1e6 * seconds / (3 * TURNS) for seconds in in_turns(runs, 5).values())
                label = f"{device}, {name}, gradient of {loss_of.__name__}"
                print(
                    f"{label:48} {b - a:6.0f} and {d - c:6.0f} µs a turn, {(d - c) / (b - a):.2f}x"
                )


MEASURES = [forward, backward]


if __name__ == "__main__":
    run_chosen("writes", __doc__, MEASURES)
