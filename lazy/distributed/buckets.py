"""Sends many tensors in a few collectives, each of which travels while the next is computed."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from lazy.distributed.transfers import Collective, transfer
from lazy.distributed.world import world
from lazy.graph import build
from lazy.graph.dtypes import DType
from lazy.graph.node import Node, Origin


def in_buckets(
    collective: Collective,
    pieces: Sequence[Node],
    what: Callable[[], str],
    origin: Origin,
    bucket_bytes: int,
) -> list[Node]:
    """The answer for each piece; from an all_gather, with a new first axis for the ranks."""

    def description(types: str) -> str:
        return f"{collective.kind} of {what()}: {types}"

    buckets, transfers = _buckets(pieces, bucket_bytes), []
    for bucket in buckets:
        members = [pieces[place] for place in bucket]
        shapes = " ".join(str(list(each.shape)) for each in members)
        describe = functools.partial(description, f"{members[0].dtype} {shapes}")
        transfers.append(transfer(collective, members, describe, origin, is_droppable=True))

    ranks, answers = (world.size,) if collective.kind == "all_gather" else (), {}
    for bucket, sent, following in itertools.zip_longest(buckets, transfers, transfers[1:]):
        sizes = [pieces[place].size for place in bucket]
        answer = build.reshape(sent.answer(after=following), (*ranks, sum(sizes)))
        for place, size, end in zip(bucket, sizes, itertools.accumulate(sizes), strict=True):
            part = build.piece(answer, len(ranks), range(end - size, end))
            answers[place] = build.reshape(part, (*ranks, *pieces[place].shape))
    return [answers[place] for place in range(len(pieces))]


def _buckets(pieces: Sequence[Node], bucket_bytes: int) -> list[list[int]]:
    """Places of pieces of one dtype, in the order in which the buckets fill."""
    full: list[list[int]] = []
    filling: dict[DType, tuple[list[int], int]] = {}
    for place, piece in enumerate(pieces):
        bucket, held = filling.pop(piece.dtype, ([], 0))
        bucket.append(place)
        if held + piece.nbytes < bucket_bytes:
            filling[piece.dtype] = bucket, held + piece.nbytes
        else:
            full.append(bucket)
    return full + [bucket for bucket, _ in filling.values()]
