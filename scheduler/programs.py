"""The first stage: captures each batch's program, and finds the inputs that it may overwrite."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from lazy.graph.node import Node
from lazy.scheduler.cache import record_of
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.capture.program import Captured
from lazy.scheduler.placement.pins import ambient_device
from lazy.scheduler.records import Request
from lazy.scheduler.requests.backward_passes import pending_passes
from lazy.scheduler.requests.batches import Batch
from lazy.scheduler.requests.donation import Donations, donated_inputs


def capture_all(batches: Sequence[Batch]) -> list[Request]:
    """The program of each batch, which takes the outputs of the earlier ones as inputs."""
    requests: list[Request] = []
    given = set(batches[0].given)
    holders: list[Iterable[Node]] = [given]
    for batch in batches:
        captured = batch.captured or capture(batch.outputs, ambient_device(), given, batch.graph)
        holders += [batch.outputs, batch.saved, captured.graph, captured.data]
        holders += () if batch.captured else [captured.nodes]  # A replay's are only stand-ins.
        if (donated := batch.donated) is None:
            donated = _unreachable_inputs(batch, captured, given, holders)
        requests.append(Request(captured, record_of(captured.program), donated, batch))
        if batch is not batches[-1]:
            given.update(batch.outputs)
    return requests


def _unreachable_inputs(
    batch: Batch, captured: Captured, given: set[Node], holders: list[Iterable[Node]]
) -> Donations:
    for node in captured.data:
        if not node.handles:
            break
    else:
        return {}
    del node  # The analysis counts references.
    replaced = {node.serial for each in batch.transactions for node in each.changes.values()}

    def known() -> Iterator[Iterable[Node]]:
        yield from holders
        for transaction in batch.transactions:
            yield from transaction.containers()
        for backward_pass in pending_passes():
            yield from backward_pass.containers()

    # Saved activations keep their history, by which they can be dropped and made again.
    outputs = (
        [node for node in batch.outputs if node not in batch.saved]
        if batch.saved
        else batch.outputs
    )
    return donated_inputs(captured, outputs, given, known(), replaced)
