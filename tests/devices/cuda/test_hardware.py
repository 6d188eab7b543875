"""What only a real GPU can show: other libraries, its memory, interrupts and the planner."""

import _thread
import threading

import numpy as np
import pytest

import lazy
from tests.gpus import REAL_CUDA
from tests.oracles import normal
from tests.processes import python

pytestmark = pytest.mark.skipif(not REAL_CUDA, reason="needs an NVIDIA GPU")
LENGTH = 1 << 24


@pytest.fixture(params=["cupy", "torch"])
def peer(request):
    library = pytest.importorskip(request.param)
    if request.param == "torch" and not library.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    return library


def on_gpu(peer, array):
    return peer.asarray(array, **({"device": "cuda"} if peer.__name__ == "torch" else {}))


def side_stream(peer):
    if peer.__name__ == "torch":
        return peer.cuda.stream(peer.cuda.Stream())
    return peer.cuda.Stream(non_blocking=True)


def test_a_peers_array_is_borrowed_after_its_queued_writes(peer):
    with side_stream(peer):
        theirs = on_gpu(peer, np.zeros(LENGTH, np.float32))
        for _ in range(100):
            theirs += 1
        ours = lazy.from_dlpack(theirs)
    assert ours.location == "cuda"
    assert (ours.min().item(), ours.max().item()) == (100, 100)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[1:, 1::2], lambda x: x[2, 3]])
def test_a_peers_views_are_read(peer, view):
    array = normal(33, 65)
    np.testing.assert_array_equal(lazy.from_dlpack(view(on_gpu(peer, array))) * 2, view(array) * 2)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "float64", "complex64"])
def test_a_round_trip_shares_memory(peer, dtype):
    array = (np.arange(5000) % 3).astype(dtype)
    ours = (lazy.asarray(array, device="cuda")[::-1]).realize()
    with side_stream(peer):
        back = lazy.from_dlpack(peer.from_dlpack(ours))
    assert back._node.buffer.memory.ptr == ours._node.buffer.memory.ptr
    assert back.numpy().tobytes() == array[::-1].tobytes()


def test_more_than_the_gpu_holds_is_refused_and_nothing_is_lost():
    x = lazy.arange(1 << 20, dtype=lazy.float32, device="cuda").realize()
    with pytest.raises(MemoryError):
        (x[:, None] * x).realize()
    assert x[-1].item() == (1 << 20) - 1


def test_offsets_beyond_32_bits():
    x = (lazy.arange(2**32 + 5, device="cuda") % 251).astype(lazy.uint8).realize()
    assert x[-3:].tolist() == [each % 251 for each in range(2**32 + 2, 2**32 + 5)]
    assert (x == 0).sum().item() == (2**32 + 4) // 251 + 1


def test_an_interrupted_loop_goes_on_with_right_values():
    x = lazy.zeros((64, 64), device="cuda")
    for delay in np.linspace(0.001, 0.02, 100):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, _thread.interrupt_main).start()
            while True:
                x = (x @ lazy.eye(64) + 1).realize()
        assert x.min().item() == x.max().item()
    assert x.max().item() > 0


def test_the_planner_moves_a_long_loop_to_the_gpu(tmp_path):
    script = """
import numpy as np, lazy
turn = lazy.asarray(np.roll(np.eye(4096, dtype=np.float32), 1, 1))
x, turns = turn, 1
while x.location in (None, "cpu", "numpy") and turns < 500:
    x, turns = (x @ turn).realize(), turns + 1
print(x.location, x[0].argmax().item() == turns)
"""
    assert python("-c", script, LAZY_CACHE_DIR=str(tmp_path)).split() == ["cuda", "True"]
