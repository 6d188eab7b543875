"""How a program is cut into the parts around a loop."""

import lazy
from lazy.graph.calls import Routine, call
from lazy.graph.ops import Op
from lazy.scheduler.capture.outlines import capture
from lazy.scheduler.memory.region import region_around
from lazy.scheduler.memory.tiling import Graph, Tiling


def test_no_two_parts_make_a_call_that_has_effects():
    class Sending(Routine):
        name, has_effects = "sending", True

        def run(self, xp, x):
            return x

    x = lazy.random.normal(500).realize()
    sent = lazy.Tensor._of(call(Sending(), [x._node], x.shape, x.dtype))
    doubled = sent * 2
    result = lazy.exp(doubled[:, None] * doubled).sum() * sent
    graph = Graph(capture([result._node], "cpu").program)
    (seed,) = (node for node in graph.nodes if node.op is Op.EXP)
    (kept,) = (
        node for node in graph.nodes if node.op is Op.MULTIPLY and node.inputs[0].op is Op.CALL
    )
    tiling = Tiling(graph, region_around(graph.readers, seed, 0), {kept})
    parts = tiling.before, tiling.body(100), tiling.after
    calls = [sum(each.op is Op.CALL for each in part.program.instructions) for part in parts]
    assert calls == [1, 0, 0]
