import os

import pytest
from hypothesis import HealthCheck, settings

import lazy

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
    """An empty kernel cache, and three threads, which share work unevenly on any machine."""
    os.environ["LAZY_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["LAZY_NUM_THREADS"] = "3"
    os.environ.pop("LAZY_DEVICE", None)


@pytest.fixture(params=["numpy", "cpu"])
def device(request):
    with lazy.use_device(request.param):
        yield request.param


@pytest.fixture(params=["numpy", "cpu"])
def host_device(request):
    with lazy.use_device(request.param):
        yield request.param


@pytest.fixture
def cpu():
    with lazy.use_device("cpu"):
        yield
