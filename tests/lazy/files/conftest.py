import pytest

from lazy.devices import watched_files


@pytest.fixture
def fine_clock(monkeypatch):
    """Loading a file that was just written waits for the clock to tick, which adds up in a loop."""
    monkeypatch.setattr(watched_files, "_CLOCK_TICK_SECONDS", 0)
