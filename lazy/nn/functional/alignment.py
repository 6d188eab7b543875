"""Connectionist temporal classification (Graves et al., 2006), as a scan over time."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from lazy.functions.checks import required
from lazy.functions.creation import arange, asarray
from lazy.functions.elementwise import exp, isfinite, log, maximum, minimum, where
from lazy.functions.manipulation import stack
from lazy.functions.padding import pad
from lazy.functions.picking import take_along_axis
from lazy.functions.views import broadcast_to
from lazy.graph import dtypes
from lazy.nn.functional.losses import reduced
from lazy.nn.functional.precision import widened
from lazy.tensor import Tensor, TensorLike
from lazy.transforms import scan


def _within(values: Tensor, most: TensorLike, complaint: str) -> Tensor:
    holds = (values >= 0) & (values <= most)
    return required(values, holds, complaint)


def _lengths(given: TensorLike, name: str, batch: int) -> Tensor:
    lengths = asarray(given).reshape(-1)
    if lengths.size != batch or (batch and lengths.dtype not in dtypes.INTEGERS):
        raise ValueError(f"{name} needs an integer for each of {batch} sequences")
    return lengths.astype(dtypes.int32)


def _as_rows(targets: Tensor, lengths: Tensor, longest: int) -> Tensor:
    """Targets that are joined end to end, each followed by whatever fills its row."""
    ends = _within(lengths.cumsum(), len(targets), "target_lengths add up to more than the targets")
    width = min(longest, len(targets))
    return targets[minimum((ends - lengths)[:, None] + arange(width), len(targets) - 1)]


def _log_sum(*terms: Tensor) -> Tensor:
    """Terms that are all impossible get no gradient."""
    peak = functools.reduce(maximum, terms).detach()
    shift = where(isfinite(peak), peak, 0)
    total = functools.reduce(operator.add, [exp(each - shift) for each in terms])
    return where(total == 0, -math.inf, log(total) + shift)


def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log probability of all the ways to spell the targets, over (time, batch, class).

    Targets are padded rows, or are joined end to end. The mean is of losses per label.
    """
    (x, dtype), labels = widened(log_probs), asarray(targets)
    if is_single := x.ndim == 2:
        x, labels = x[:, None], labels.reshape(1, labels.size)
    if x.ndim != 3 or labels.ndim not in (1, 2) or labels.shape[:-1] not in ((), x.shape[1:2]):
        raise ValueError(f"log_probs of shape {x.shape} do not fit targets of shape {labels.shape}")
    steps, batch, classes = x.shape
    if not 0 <= blank < classes:
        raise ValueError(f"blank must be one of the {classes} classes, not {blank}")
    durations = _lengths(input_lengths, "input_lengths", batch)
    durations = _within(durations, steps, f"input_lengths must be from 0 to {steps}")
    counts = _lengths(target_lengths, "target_lengths", batch)
    counts = _within(
        counts, labels.shape[-1], f"target_lengths must be from 0 to {labels.shape[-1]}"
    )
    if labels.ndim == 1:  # Labels past the number of steps could never be reached.
        is_known = not isinstance(target_lengths, Tensor)
        labels = _as_rows(
            labels, counts, int(np.max(target_lengths, initial=0)) if is_known else steps
        )
    width = labels.shape[1]
    labels = where(arange(width) < counts[:, None], labels.astype(dtypes.int32), blank)
    labels = _within(labels, classes - 1, f"targets must be from 0 to {classes - 1}")

    # The states are the labels, with a blank before, between and after them.
    pairs = stack([broadcast_to(asarray(blank, labels.dtype), labels.shape), labels], -1)
    states = pad(pairs.reshape(batch, 2 * width), [(0, 0), (0, 1)], constant_values=blank)
    may_skip = states != pad(states, [(0, 0), (2, 0)], constant_values=blank)[:, :-2]

    def step(before: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        emitted, time = now
        earlier = pad(before, [(0, 0), (2, 0)], constant_values=-math.inf)
        reached = _log_sum(before, earlier[:, 1:-1], where(may_skip, earlier[:, :-2], -math.inf))
        return where((time < durations)[:, None], reached + emitted, before), None

    places = arange(2 * width + 1)
    start = broadcast_to(where(places == 0, 0, -math.inf).astype(x.dtype), states.shape)
    last, _ = scan(step, start, (take_along_axis(x, states[None], 2), arange(steps)))
    ends = (where(places == 2 * counts[:, None] - n, last, -math.inf).max(1) for n in (0, 1))
    losses = -_log_sum(*ends)
    if zero_infinity:
        losses = where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / maximum(counts, 1)
    return reduced(losses[0] if is_single else losses, reduction, dtype)
