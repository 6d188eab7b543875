"""Recurrent networks, each layer of which is a `scan` over time."""

from __future__ import annotations

from typing import Any

from lazy.functions.creation import asarray
from lazy.functions.data_types import result_type
from lazy.functions.manipulation import concat, stack
from lazy.functions.views import unstack
from lazy.nn.cells import GRU_CELL, LSTM_CELL, Cell, State, plain_cell
from lazy.nn.functional import linear
from lazy.nn.functional.basics import dropout, probability
from lazy.nn.layers import drawn
from lazy.nn.module import Module
from lazy.tensor import Tensor, TensorLike
from lazy.transforms.control.functions import scan


class _Recurrent(Module):
    _cell: Cell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: Any = None,
    ) -> None:
        if hidden_size < 1 or num_layers < 1:
            raise ValueError(f"cannot make {num_layers} layers of {hidden_size} hidden values")
        if proj_size and not (self._cell is LSTM_CELL and 0 < proj_size < hidden_size):
            raise ValueError("proj_size is for an LSTM, and must be below its hidden_size")
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        self.num_layers, self.bidirectional = num_layers, bidirectional
        self.batch_first, self.dropout = batch_first, probability(dropout)

        rows, width = self._cell.gates * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            taken = width * (1 + bidirectional) if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, taken),
                "weight_hh": (rows, width),
            }
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in self._suffixes(layer):
                for name, shape in shapes.items():
                    setattr(self, name + suffix, drawn(shape, hidden_size, dtype))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: TensorLike, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's hidden values at every step, and every layer's last state."""
        x = asarray(input)
        swaps = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[swaps]:
            raise ValueError(f"shape {x.shape} is not a sequence of {self.input_size} features")
        x = x.swapaxes(0, 1) if swaps else x
        leading = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])
        shapes = [(*leading, self.proj_size or self.hidden_size), (*leading, self.hidden_size)]
        first = self._cell.starting(hx, shapes, next(self.parameters()).dtype)

        starts, ends = zip(*map(unstack, first), strict=True), []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            sweeps = [self._swept(x, next(starts), suffix) for suffix in self._suffixes(layer)]
            x = concat([hidden for hidden, _ in sweeps], axis=-1)
            ends += [state for _, state in sweeps]
        last = self._cell.public(tuple(map(stack, zip(*ends, strict=True))))
        return x.swapaxes(0, 1) if swaps else x, last

    def _swept(self, x: Tensor, state: State, suffix: str) -> tuple[Tensor, State]:
        """One layer in one direction. The planner projects all steps' inputs in one product."""
        own: dict[str, Any] = {
            name: getattr(self, name + suffix, None)
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
        }

        def step(state: State, entry: Tensor) -> tuple[State, Tensor]:
            seen = linear(entry, own["weight_ih"], own["bias_ih"])
            recalled = linear(state[0], own["weight_hh"], own["bias_hh"])
            state = self._cell.advance(seen, recalled, state)
            if own["weight_hr"] is not None:
                state = (linear(state[0], own["weight_hr"]), state[1])
            return state, state[0]

        dtype = result_type(x, own["weight_ih"], *state)
        first = tuple(each.astype(dtype) for each in state)
        last, hidden = scan(step, first, x, reverse=suffix.endswith("reverse"))
        return hidden, last


class RNN(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        self._cell, self.nonlinearity = plain_cell(nonlinearity), nonlinearity
        settings = (num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(input_size, hidden_size, *settings, dtype=dtype)


class LSTM(_Recurrent):
    _cell = LSTM_CELL


class GRU(_Recurrent):
    _cell = GRU_CELL
