"""The record of each structural primitive, in which passes look its rules up.

A primitive shares a file with its adjoint, because each is the other's gradient.
"""

from lazy.graph.ops import Op
from lazy.graph.primitives import (
    calls,
    convolutions,
    indexing,
    products,
    reductions,
    reshaping,
    segments,
    slicing,
)
from lazy.graph.primitives.record import Rules

STRUCTURAL: dict[Op, Rules] = {
    Op.RESHAPE: reshaping.ReshapeRules(),
    Op.PERMUTE: reshaping.PermuteRules(),
    Op.BROADCAST: reductions.BroadcastRules(),
    Op.WINDOW: slicing.WindowRules(),
    Op.SLICE: slicing.SliceRules(),
    Op.UPDATE_SLICE: slicing.UpdateSliceRules(),
    Op.ADD_SLICE: slicing.AddSliceRules(),
    Op.CONCAT: slicing.ConcatRules(),
    Op.GATHER: indexing.GatherRules(),
    Op.SCATTER: indexing.ScatterRules(),
    Op.REDUCE: reductions.ReduceRules(),
    Op.CUMSUM: reductions.CumsumRules(),
    Op.SEGMENTS: segments.SegmentRules(),
    Op.MATMUL: products.MatmulRules(),
    Op.CONVOLVE: convolutions.ConvolveRules(),
    Op.CALL: calls.CallRules(),
}
