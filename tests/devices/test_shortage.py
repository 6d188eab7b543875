"""Work in a process whose address space or data size is limited."""

import sys

import pytest

from tests.processes import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

LIMITED = """
import contextlib, resource, sys, warnings, numpy as np, lazy
from lazy.devices.host import PooledBuffer
warnings.simplefilter("ignore")
MB, KIND, FIELD = 10**6, getattr(resource, sys.argv[1]), sys.argv[2]

@contextlib.contextmanager
def limited(spare, pooled=0):
    PooledBuffer(pooled, lazy.uint8)
    used = next(int(line.split()[1]) for line in open("/proc/self/status") if FIELD in line)
    resource.setrlimit(KIND, (1024 * used + spare, -1))
    yield
    resource.setrlimit(KIND, (-1, -1))
"""
limits = pytest.mark.parametrize("limit", [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])


@limits
def test_the_pool_is_given_back_to_whatever_needs_its_memory(limit, tmp_path):
    """Each use takes 72 MB, more than the C allocator could have in reserve."""
    script = f"""
x = lazy.asarray(data := np.ones(18 * MB, np.float32))
half, path = lazy.asarray(data[: 9 * MB]), {str(tmp_path)!r} + "/x"
lazy.save(path + ".safetensors", dict(x=x)), lazy.save(path + ".npz", dict(x=x))
def on(device, function):
    with lazy.use_device(device):
        return function(x).realize()
uses = dict(
    small_blocks=lambda: [lazy.asarray(data[:25_000]) for _ in range(720)],
    block=lambda: lazy.asarray(data),
    kernel=lambda: on("cpu", lazy.exp),
    numpy_device=lambda: on("numpy", lazy.exp),
    library_call=lambda: on("numpy", lambda _: lazy.argsort(half)),
    copy=x.numpy,
    conversion=lambda: np.asarray(half, np.float64),
    fallback=lambda: np.trim_zeros(x),
    safetensors=lambda: lazy.load(path + ".safetensors"),
    npz=lambda: lazy.load(path + ".npz"),
)
for name, use in uses.items():
    with limited(spare=20 * MB, pooled=400 * MB):
        use()
    print(name)
"""
    assert len(python("-c", LIMITED + script, *limit).split()) == 10


@limits
def test_a_request_is_tiled_to_fit_the_limit_or_refused_before_it_runs(limit):
    script = """
rows = lazy.ones((8000, 8), "float32").realize()
(rows + 1).realize()
with limited(spare=200 * MB):
    scores = lazy.nn.functional.softmax(rows @ rows.T)  # 256 MB.
    mean = (scores @ rows).mean()
    print(round(mean.item(), 3))
    with lazy.profile() as profile:
        try:
            scores.realize()
        except lazy.BudgetError as error:
            print("the available" in str(error), profile.launches)
"""
    assert python("-c", LIMITED + script, *limit, LAZY_DEVICE="cpu").split() == ["1.0", "True", "0"]
