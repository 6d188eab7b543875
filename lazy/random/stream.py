"""Random bits. A draw's key is fixed when it is built, so its bits never depend on the plan."""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
import os
from collections.abc import Mapping

from lazy.functions.creation import finished, zeros
from lazy.graph import build, dtypes
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, apply, scalar
from lazy.graph.ops import Op
from lazy.graph.threads import ContextVar
from lazy.semantics.shapes import ShapeLike, as_shape
from lazy.tensor import Tensor
from lazy.tracing import forbid_replay, live, replayed

_SIGNIFICANT_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}

# Inside vmap: the uint32 number of the example, so that each draws differently.
example: ContextVar[Node | None] = ContextVar("example", default=None)


class _Stream:
    seed = int.from_bytes(os.urandom(16))
    draws = itertools.count()  # Which threads can share without a lock.
    forks = 0  # How many children have been forked from this stream.
    rank = 0  # So that the processes of one job draw different numbers from one seed.


def _count_fork() -> None:
    _Stream.forks += 1


def _branch_off() -> None:
    """Each forked child gets a stream of its own, which a seeded parent gives it on every run."""
    text = f"{_Stream.seed} {next(_Stream.draws)} fork {_Stream.forks}"
    _Stream.seed = int.from_bytes(hashlib.blake2s(text.encode(), digest_size=16).digest())
    _Stream.draws, _Stream.forks = itertools.count(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_branch_off)


def seed(value: int) -> None:
    """Restarts the process's stream of draws."""
    set_state({"seed": value, "draws": 0})


def get_state() -> dict[str, int]:
    """Where the stream of draws stands."""
    forbid_replay("it reads the state of lazy.random")
    state = {"seed": _Stream.seed, "draws": next(_Stream.draws), "forks": _Stream.forks}
    _Stream.draws = itertools.count(state["draws"])
    return state


def set_state(state: Mapping[str, int]) -> None:
    """Goes back to where `get_state` found the stream."""
    start, draws, forks = map(
        operator.index, (state["seed"], state["draws"], state.get("forks", 0))
    )

    def restore() -> None:
        _Stream.seed, _Stream.draws, _Stream.forks = start, itertools.count(draws), forks

    replayed(restore)


def split_by_rank(rank: int) -> None:
    _Stream.rank = rank


def _next_key() -> list[int]:
    """Two words, which each replay of a trace draws afresh."""
    key: list[int] = []

    def draw() -> None:
        text = f"{_Stream.seed} {next(_Stream.draws)}" + f" {_Stream.rank}" * bool(_Stream.rank)
        digest = hashlib.blake2s(text.encode()).digest()
        key[:] = int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])

    replayed(draw)
    return [live(lambda: key[0]), live(lambda: key[1])]


def words(shape: ShapeLike, device: str | None) -> Tensor:
    """Uniform uint32s: the encryption of each element's position under the next key."""
    lengths = as_shape(shape)
    count = math.prod(lengths)
    position = build.iota(count, build.index_dtype(count))
    key = [scalar(word, (count,), dtypes.uint32) for word in _next_key()]
    if (number := example.get()) is not None:
        key[1] = apply(Op.XOR, key[1], build.broadcast(number, (count,)))
    high = build.cast(apply(Op.RIGHT_SHIFT, position, 32), dtypes.uint32)
    bits = apply(Op.THREEFRY, *key, build.cast(position, dtypes.uint32), high if count >> 32 else 0)
    return finished(build.reshape(bits, lengths), device)


def long_words(shape: ShapeLike, device: str | None) -> Tensor:
    return (words(shape, device).astype(dtypes.uint64) << 32) | words(shape, device)


def below(limit: int, shape: ShapeLike, device: str | None) -> Tensor:
    """uint64s in `range(limit)`, from 32 spare bits: no value is likelier by over 2 ** -32."""
    if limit == 1 << 64:
        return long_words(shape, device)
    if limit <= 1 << 32:
        return long_words(shape, device) % limit
    # The whole part of the limit times a fraction of three words, by long multiplication.
    upper, lower = divmod(limit, 1 << 32)
    carry = zeros(shape, dtypes.uint64, device=device)
    for _ in range(3):
        word = words(shape, device).astype(dtypes.uint64)
        carry = word * upper + (carry >> 32) + ((word * lower + (carry & 0xFFFFFFFF)) >> 32)
    return carry


def unit(shape: ShapeLike, dtype: DType, device: str | None) -> Tensor:
    """Evenly spaced in [0, 1), with as many bits as the dtype holds exactly."""
    bits = _SIGNIFICANT_BITS[dtype]
    if bits > 32:
        whole = (long_words(shape, device) >> (64 - bits)).astype(dtypes.int64)
    else:
        whole = (words(shape, device) >> (32 - bits)).astype(dtypes.int32)
    return whole.astype(dtype) * 2.0**-bits
