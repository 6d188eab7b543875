"""How kernels are laid out over threads. Their results are tested through each back end."""

from dataclasses import replace

import numpy as np
import pytest

from lazy.devices.gpu.mapping import map_kernel
from lazy.devices.webgpu.capabilities import INT64, Capabilities
from lazy.devices.webgpu.dialect import Wgsl
from lazy.fusion.fuse import fuse
from lazy.fusion.limits import Limits
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op

GPU = Capabilities(frozenset({INT64}), 8, 1 << 30, 16 << 10, 65_535, 256)
LIMITS = Limits(200, 8 << 10, 32 << 10, 256, 30_000, 3)


def data(*shape, dtype=dtypes.float32):
    return Node(Op.DATA, (), shape, dtype)


def dispatches(node, capabilities=GPU):
    (unit,) = fuse([node], {None: LIMITS}).units
    return map_kernel(unit.work, Wgsl(capabilities)).dispatches


def threads(dispatch):
    return dispatch.groups * dispatch.shader.threads


def widths(dispatch):
    return [set(binding.widths) for binding in dispatch.shader.bindings]


def test_elementwise_threads_move_whole_vectors():
    (dispatch,) = dispatches(data(1024, 1024) + build.broadcast(data(1024), (1024, 1024)))
    assert widths(dispatch) == [{4}] * 3
    assert threads(dispatch) == 1024 * 1024 // 4


def test_an_unaligned_operand_is_read_an_element_at_a_time():
    (dispatch,) = dispatches(-build.piece(data(8193), 0, range(1, 8193)))
    assert widths(dispatch) == [{1}, {4}]


def test_a_long_row_takes_a_workgroup():
    x = data(4096, 2048)
    (dispatch,) = dispatches(x - build.broadcast(build.reduce(Op.MAXIMUM, x, [1]), x.shape))
    assert dispatch.groups == 4096
    assert widths(dispatch) == [{4}, {4}]
    assert list(dispatch.shader.shared) == ["partials_f32"]


@pytest.mark.parametrize(("shape", "axis"), [((32, 4096), 0), ((4096, 5), 1)])
def test_columns_and_short_rows_take_a_thread_each(shape, axis):
    (dispatch,) = dispatches(build.reduce(Op.ADD, data(*shape), [axis]))
    assert threads(dispatch) == 4096
    assert not dispatch.shader.shared


def test_a_scan_runs_its_columns_side_by_side():
    (dispatch,) = dispatches(build.cumsum(data(4, 100, 256), 1))
    assert threads(dispatch) == 4 * 256


def test_a_scatter_gives_each_updated_element_a_thread():
    indices = data(4096, dtype=dtypes.int32)
    scatter = build.scatter(data(100, 64), data(4096, 64), [indices], Op.ADD)
    *_, updates, blocks, totals = dispatches(scatter)
    assert threads(updates) == 4096 * 64
    assert threads(blocks) == threads(totals) == 64 * 64  # They share long runs.


@pytest.mark.parametrize(("size", "index"), [(1 << 20, np.int32), (1 << 32, np.int64)])
def test_offsets_are_as_wide_as_they_need_to_be(size, index):
    assert {each.shader.index for each in dispatches(-data(size))} == {np.dtype(index)}


def test_work_is_cut_until_its_parts_can_be_bound():
    cut = dispatches(-data(1 << 20), replace(GPU, part_bytes=1 << 18))
    assert len(cut) == 4
    assert sum(map(threads, cut)) == (1 << 20) // 4


def test_reading_one_value_a_row_does_not_give_a_long_row_to_one_thread():
    x = data(4096, 512) * build.broadcast(data(4096, 1), (4096, 512))
    (dispatch,) = dispatches(build.reduce(Op.ADD, x, [1]))
    assert threads(dispatch) >= 4096 * 32
