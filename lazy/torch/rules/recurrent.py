"""The op behind `nn.LSTM`: one layer in one direction, here a `scan` over time.

PyTorch's own keeps a workspace for its gradient, which no budget could count. This needs none.
"""

from __future__ import annotations

from typing import Any

from lazy.nn.cells import LSTM_CELL, State
from lazy.nn.functional import linear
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
