"""Picks the device on which a program is estimated to take the least time.

What is paid once, such as starting a GPU and moving weights to it, is spread over the runs so far.
So a loop moves when the time that it would have saved has reached the price of moving.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lazy.devices import registry
from lazy.devices.registry import HOST_DEVICES, memory_of
from lazy.scheduler.placement import calibration
from lazy.scheduler.placement.calibration import Calibration, Rates
from lazy.scheduler.placement.demand import Demand

# Up to here NumPy takes microseconds for an op, and nothing is worth compiling.
TINY_ELEMENTS = 1024
# Nor is a loop that computes up to this many nodes in all, at about 10 µs each.
_FEW_TURNED = 500
# Work that has taken less than this on the CPU cannot repay even looking for a GPU.
WORTH_CALIBRATING_SECONDS = 2.0


class Input(NamedTuple):
    nbytes: int
    memories: Sequence[str]  # Where there are copies of it, the original first.
    is_fresh: bool  # Whether it came from outside for this run, as a batch does.


class Estimate(NamedTuple):
    each_run: float
    once: float
    note: str = ""

    def seconds(self, runs: int) -> float:
        return self.each_run + self.once / runs


@dataclass(frozen=True)
class Choice:
    device: str
    reason: str
    candidates: Mapping[str, Estimate | str]  # A device's estimate, or why it has none.


def choose(
    demand: Demand, inputs: Sequence[Input], runs: int, ruled_out: Mapping[str, str]
) -> Choice:
    """The device with the least estimated time over the program's `runs`, this one included."""
    on_host = all(memory_of("cpu") in each.memories for each in inputs)
    if demand.largest_array <= TINY_ELEMENTS and on_host and demand.looped_nodes <= _FEW_TURNED:
        return Choice("numpy", f"no array has over {TINY_ELEMENTS} elements", {})

    rates = calibration.current()
    if _estimate("cpu", rates, demand, inputs).each_run * runs > WORTH_CALIBRATING_SECONDS:
        rates = calibration.current(measure_if_missing=True)
    candidates: dict[str, Estimate | str] = {
        name: ruled_out.get(name)
        or _obstacle(each, demand, inputs)
        or _estimate(name, rates, demand, inputs)
        for name, each in rates.items()
    }
    home = _home_of_writes(demand, inputs)
    if home and isinstance(candidates.get(home), Estimate):
        away = (name for name in candidates if memory_of(name) != home)
        candidates |= dict.fromkeys(away, "it would move a whole array to write a part of it")
    times = {
        name: each.seconds(runs) for name, each in candidates.items() if not isinstance(each, str)
    }
    reason = "it is the cheapest" + (f" over {runs} runs" if runs > 1 else "")
    if not calibration.Known.is_measured:
        reason += ", and the work is too small to look for a GPU"
    return Choice(min(times, key=times.__getitem__), reason, candidates)


def _obstacle(rates: Rates | str, demand: Demand, inputs: Sequence[Input]) -> str | None:
    if isinstance(rates, str):
        return rates
    if rates.capacity_bytes is None:
        return None
    needed = demand.result_bytes + sum(each.nbytes for each in inputs)
    return too_little_memory(needed, rates.capacity_bytes)


def _home_of_writes(demand: Demand, inputs: Sequence[Input]) -> str | None:
    """The memory of an array that gets small writes, if moving it would outweigh all the work."""
    largest = max((inputs[slot] for slot in demand.written), key=lambda n: n.nbytes, default=None)
    moved = sum(work.fused_bytes for work in demand.by_dtypes.values())
    return largest.memories[0] if largest and moved < largest.nbytes else None


def too_little_memory(needed: int, free: int) -> str | None:
    return f"too little memory: it has {free:,} bytes of {needed:,}" if needed > free else None


def _estimate(name: str, known: Calibration, demand: Demand, inputs: Sequence[Input]) -> Estimate:
    def rates_of(device: str) -> Rates:
        found = known.get(device)
        return found if isinstance(found, Rates) else calibration.TYPICAL_CPU

    rates, each_run = rates_of(name), 0.0
    lacking: set[str] = set()
    for dtypes, work in demand.by_dtypes.items():
        if missing := dtypes.intersection(rates.missing_dtypes):
            lacking |= missing
            each_run += work.seconds(rates_of("cpu"), runs_scripts=True)
            each_run += work.fused_bytes / rates.transfer_bytes
        else:
            each_run += work.seconds(rates, runs_scripts=name == "cpu")

    if name.startswith("webgpu"):
        each_run += demand.call_bytes / rates.transfer_bytes

    once = 0 if name in registry.opened else rates.start_seconds
    for each in inputs:
        if memory_of(name) not in each.memories:
            seconds = each.nbytes / min(
                rates.transfer_bytes, rates_of(each.memories[0]).transfer_bytes
            )
            each_run, once = (
                (each_run + seconds, once) if each.is_fresh else (each_run, once + seconds)
            )
    if name not in HOST_DEVICES:
        # Results are taken to go back to the host as often as inputs come from it.
        fresh = sum(each.nbytes for each in inputs if each.is_fresh)
        share = fresh / max(1, sum(each.nbytes for each in inputs))
        download = demand.result_bytes / rates.transfer_bytes
        each_run, once = each_run + share * download, once + (1 - share) * download
    return Estimate(each_run, once, f"{', '.join(sorted(lacking))} on cpu" if lacking else "")
