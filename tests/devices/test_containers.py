"""A container's limits, from files and answers like those that Linux and Windows give."""

import functools
import struct

import psutil
import pytest

from lazy.devices import containers
from lazy.devices.cpu.runtime import threads


@pytest.fixture
def count_on_eight_cores(tmp_path, monkeypatch):
    def count(membership="", **files):
        (tmp_path / "proc/self").mkdir(parents=True, exist_ok=True)
        (tmp_path / "proc/self/cgroup").write_text(membership)
        for path, text in files.items():
            (file := tmp_path / "sys/fs/cgroup" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n")
        return threads.thread_count()

    monkeypatch.delenv("LAZY_NUM_THREADS")
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads, "cpu_quotas", functools.partial(containers.cpu_quotas, tmp_path))
    return count


@pytest.mark.parametrize(
    ("quota", "expected"), [("max", 8), (100_000, 1), (20_000, 1), (250_000, 2), (10**7, 8)]
)
def test_a_quota_bounds_the_threads(quota, expected, count_on_eight_cores):
    assert count_on_eight_cores("0::/\n", **{"cpu.max": f"{quota} 100000"}) == expected


def test_the_least_quota_of_nested_groups_counts(count_on_eight_cores):
    files = {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "300000 50000"}
    assert count_on_eight_cores("0::/pod/job\n", **files) == 3


def test_version_1_has_its_own_files_and_a_container_sees_only_its_group(count_on_eight_cores):
    membership, folder = "4:cpu,cpuacct:/docker/1f\n3:cpuset:/\n", "cpu,cpuacct/cpu.cfs"
    for quota, expected in [("-1", 8), ("400000", 4)]:
        files = {f"{folder}_quota_us": quota, f"{folder}_period_us": "100000"}
        assert count_on_eight_cores(membership, **files) == expected


def test_a_windows_job_limits_threads_and_memory(count_on_eight_cores, monkeypatch, tmp_path):
    limits = bytearray(144)  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    answers = {9: limits}
    monkeypatch.setattr(containers, "_job_information", lambda n, fields: fields.unpack(answers[n]))
    # No limit, a hard cap, a weight, and a range.
    for rate, expected in [((0, 0), 8), ((5, 2500), 2), ((3, 9), 8), ((17, 5000 << 16 | 1), 4)]:
        answers[15] = struct.pack("II", *rate)
        assert count_on_eight_cores() == expected
    assert not list(containers.memory_rooms(tmp_path))
    struct.pack_into("I", limits, 16, 0x200)
    struct.pack_into("Q", limits, 120, 1 << 50)
    (room,) = containers.memory_rooms(tmp_path)
    assert (1 << 49) < room < (1 << 50)
