"""One time step of each kind of recurrent network, with PyTorch's order of gates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from lazy.functions.creation import asarray, zeros
from lazy.functions.elementwise import sigmoid, tanh
from lazy.functions.views import split
from lazy.graph.node import Shape
from lazy.nn.functional import linear, relu
from lazy.nn.layers import drawn
from lazy.nn.module import Module
from lazy.tensor import Tensor, TensorLike

# The hidden values and, for an LSTM, the cell's memory.
State: TypeAlias = tuple[Tensor, ...]


class Cell(NamedTuple):
    gates: int
    states: int
    # The next state, from the projections of the input and of the hidden values, and the state.
    advance: Callable[[Tensor, Tensor, State], State]

    def starting(self, hx: Any, shapes: Sequence[Shape], dtype: Any) -> State:
        """The caller's state, which is a pair for an LSTM, or zeros."""
        if hx is None:
            return tuple(zeros(shape, dtype) for shape in shapes[: self.states])
        parts = hx if self.states > 1 and isinstance(hx, tuple | list) else [hx]
        state = tuple(map(asarray, parts))
        found, needed = [each.shape for each in state], list(shapes[: self.states])
        if found != needed:
            raise ValueError(f"the state has the shapes {found}, but {needed} are needed")
        return state

    def public(self, state: State) -> Any:
        return state if self.states > 1 else state[0]


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, keep, candidate, reveal = split(from_input + from_hidden, 4, axis=-1)
    memory = sigmoid(keep) * state[1] + sigmoid(admit) * tanh(candidate)
    return sigmoid(reveal) * tanh(memory), memory


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    seen, recalled = split(from_input, 3, axis=-1), split(from_hidden, 3, axis=-1)
    reset, keep = (sigmoid(seen[gate] + recalled[gate]) for gate in (0, 1))
    candidate = tanh(seen[2] + reset * recalled[2])
    return (candidate + keep * (state[0] - candidate),)


def _tanh(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return (tanh(from_input + from_hidden),)


def _relu(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return (relu(from_input + from_hidden),)


LSTM_CELL, GRU_CELL = Cell(4, 2, _lstm), Cell(3, 1, _gru)


def plain_cell(nonlinearity: str) -> Cell:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
    return Cell(1, 1, _tanh if nonlinearity == "tanh" else _relu)


class _CellLayer(Module):
    _cell: Cell

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        rows = self._cell.gates * hidden_size
        self.weight_ih = drawn((rows, input_size), hidden_size, dtype)
        self.weight_hh = drawn((rows, hidden_size), hidden_size, dtype)
        self.bias_ih = drawn((rows,), hidden_size, dtype) if bias else None
        self.bias_hh = drawn((rows,), hidden_size, dtype) if bias else None

    def forward(self, input: TensorLike, hx: Any = None) -> Any:
        seen = linear(input, self.weight_ih, self.bias_ih)
        state = self._cell.starting(hx, [(*seen.shape[:-1], self.hidden_size)] * 2, seen.dtype)
        recalled = linear(state[0], self.weight_hh, self.bias_hh)
        return self._cell.public(self._cell.advance(seen, recalled, state))


class RNNCell(_CellLayer):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: Any = None,
    ) -> None:
        self._cell = plain_cell(nonlinearity)
        super().__init__(input_size, hidden_size, bias, dtype=dtype)


class LSTMCell(_CellLayer):
    _cell = LSTM_CELL


class GRUCell(_CellLayer):
    _cell = GRU_CELL
