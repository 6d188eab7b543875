from lazy.graph.ops import CONSTANTS, ELEMENTWISE, MARKERS, Op
from lazy.graph.primitives import STRUCTURAL


def test_every_structural_primitive_has_a_record():
    leaves, passing = {Op.DATA, Op.IOTA, *CONSTANTS}, {Op.CHECKED, Op.COPY, Op.RESULT, *MARKERS}
    assert set(STRUCTURAL) == set(Op) - leaves - passing - ELEMENTWISE
