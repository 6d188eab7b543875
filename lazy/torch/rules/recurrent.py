"""One layer of `nn.LSTM` in one direction, and the CTC loss, each as a `scan` over time.

PyTorch's own ops keep a table for their gradients. These leave it empty, and run the scan again.
"""

from __future__ import annotations

import math
from typing import Any

from lazy import functions as xp
from lazy.graph import dtypes
from lazy.nn.cells import LSTM_CELL, State
from lazy.nn.functional import ctc_loss, linear
from lazy.semantics.conversion import to_host
from lazy.tensor import Tensor
from lazy.torch.rules.table import EMPTY, Wanted, filled, gradients, rule, wide
from lazy.transforms.control.functions import scan


def _swept(tensors: tuple[Tensor, ...], reverse: bool, has_biases: bool) -> tuple[Tensor, ...]:
    """The hidden values at every step, and the last hidden and cell values."""
    x, on_input, on_hidden, input_bias, hidden_bias, *first = map(wide, tensors)

    def step(state: State, entry: Tensor) -> tuple[State, Tensor]:
        seen = linear(entry, on_input, input_bias if has_biases else None)
        recalled = linear(state[0], on_hidden, hidden_bias if has_biases else None)
        state = LSTM_CELL.advance(seen, recalled, state)
        return state, state[0]

    state = tuple(each.reshape(x.shape[1], -1) for each in first)
    last, hidden = scan(step, state, x, reverse=reverse)
    return hidden, *last


@rule("mkldnn_rnn_layer")
def _lstm(out: Wanted, *args: Any) -> Any:
    return *_swept(args[:7], reverse=args[7], has_biases=args[12]), EMPTY


@rule("mkldnn_rnn_layer_backward")
def _lstm_gradients(out: Wanted, *args: Any) -> Any:
    def weighted(*tensors: Tensor) -> Tensor:
        pairs = zip(
            _swept(tensors, reverse=args[13], has_biases=args[17]), args[10:13], strict=True
        )
        terms = [(y * wide(g).reshape(y.shape)).sum() for y, g in pairs if g is not None]
        return sum(terms[1:], terms[0])

    found = gradients(weighted, args[:7], filled(1, (), out.dtype))
    return found if args[17] else [*found[:3], None, None, *found[5:]]


def _ctc_losses(x: Tensor, targets: Tensor, durations: Any, counts: Any, blank: int) -> Tensor:
    if x.dtype not in (dtypes.float32, dtypes.float64) or not x.size or not targets.size:
        raise TypeError("PyTorch has its own results for these")
    is_at_hand = isinstance(counts, Tensor) and counts._node.buffer
    counts = to_host(counts._node) if is_at_hand else counts  # They bound the table's width.
    return ctc_loss(x, targets, durations, counts, blank, "none")


@rule("_ctc_loss")
def _ctc(
    out: Wanted, x: Tensor, targets: Tensor, durations: Any, counts: Any, blank: int = 0, *_: Any
) -> Any:
    return _ctc_losses(x, targets, durations, counts, blank), EMPTY


@rule("_ctc_loss_backward")
def _ctc_gradient(
    out: Wanted,
    g: Tensor,
    x: Tensor,
    targets: Tensor,
    durations: Any,
    counts: Any,
    losses: Tensor,
    table: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """PyTorch gives the gradient of the scores behind a log-softmax, which passes through that."""
    (own,) = gradients(lambda each: _ctc_losses(each, targets, durations, counts, blank), [x], g)
    impossible = 0 if zero_infinity else math.nan
    total = xp.where(losses[:, None] == math.inf, impossible, own + xp.exp(x) * g[:, None])
    return xp.where(xp.arange(len(x))[:, None, None] < xp.asarray(durations)[:, None], total, 0)
