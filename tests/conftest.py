import gc
import math
import os
import signal
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import lazy
from lazy.handle import heat
from lazy.scheduler.interpreter import repayment
from lazy.scheduler.requests import companions
from tests.gpus import GPUS, REAL_CUDA, opened
from tests.optional import missing
from tests.verifier import verifying

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it on import.
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Else it spins, in each of pytest's workers.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """A kernel cache for this run, and three threads, which share work unevenly on any machine."""
    own = tmp_path_factory.getbasetemp()
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    os.environ["LAZY_CACHE_DIR"] = str((own.parent if is_worker else own) / "cache")
    os.environ["LAZY_NUM_THREADS"] = "3"
    os.environ.pop("LAZY_DEVICE", None)
    os.environ.pop("LAZY_MEMORY_BUDGET", None)


@pytest.fixture(scope="session", autouse=True)
def verified_plans():
    with verifying():
        yield


@pytest.fixture(scope="session", autouse=True)
def no_stored_plans():
    """A test that patches the planner must neither get another test's plan nor leave its own."""
    with mock.patch("lazy.scheduler.storage.plans._LEAST_INSTRUCTIONS", math.inf):
        yield


@pytest.fixture(autouse=True)
def frozen_heap():
    """Frees what earlier tests left in cycles, which would count against a budget.

    It hides the rest from the collector, which would walk libraries and full caches on every pass.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_debt():
    """A large frontier in one test would put off the looks at held tensors in the next."""
    companions._Debt.nodes = 0


@pytest.fixture(autouse=True)
def no_accounts():
    """What one test has lost by being interpreted would bring the next one's plans forward."""
    repayment.forget_accounts()


@pytest.fixture(autouse=True)
def no_heat():
    """One test's hot loop would make the next one's ops immediate, on lines that they share."""
    heat.floor.level += 1 << 20


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(params=["numpy", "cpu", *GPUS, *REAL_CUDA])
def device(request):
    """WebGPU runs at its adapter's limits and at the specification's defaults."""
    try:
        name = opened(request.param)
    except lazy.DeviceError as error:
        missing(str(error))
    with lazy.use_device(name):
        yield name


@pytest.fixture(params=["numpy", "cpu"])
def host_device(request):
    with lazy.use_device(request.param):
        yield request.param


@pytest.fixture
def cpu():
    with lazy.use_device("cpu"):
        yield
