"""Tests and times a GPU, with no network, and writes a report even if parts fail."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.gpu.rows import EMULATED
from benchmarks.gpu.timings import TABLES

ROOT = Path(__file__).parents[2]
PACKAGES = ("cupy", "wgpu", "torch", "triton", "numpy", "llvmlite", "nvidia-cublas")
MOST_SECONDS = 200  # For the tests and the fuzz, side by side, and then again for the timings.
CHECK_SECONDS = 40
GRACE_SECONDS = 10
MOST_LINES = 400
# What `python -m lazy check` does, on a device that may be one of the tests' stand-ins.
CHECK = """
import sys
from lazy.cli.check import report
from tests.gpus import opened
sys.exit(not report(opened(sys.argv[1])))
"""


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str

    def section(self) -> str:
        lines = self.output.strip().splitlines()
        if len(lines) > MOST_LINES:
            lines[MOST_LINES // 4 : -3 * MOST_LINES // 4] = ["..."]
        heading = f"## {self.name}: {self.verdict}, in {self.seconds:.0f} s"
        return "\n".join([heading, "", "```", *lines, "```", "", ""])


def checks(device: str) -> dict[str, list[str]]:
    """The parts that are not timed, as arguments for Python."""
    workers = str(max(1, (os.cpu_count() or 1) - 2))
    chosen = "emulated" if device == EMULATED else f"{device} and not emulated"
    return {
        "tests": ["-m", "pytest", "-q", "--tb=short", "--dist=load", "-n", workers, "-k", chosen],
        "fuzz": ["-m", "tests.fuzzer", "--device", device, "--count", "150"],
    }


def run(name: str, arguments: list[str], most_seconds: float) -> Outcome:
    """Runs Python in a process of its own, so that a crash or a hang costs only this part."""
    started = time.monotonic()
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        command = [sys.executable, "-u", *arguments]
        process = psutil.Popen(command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT)
        family = {process}  # Noted as they appear, since a crash would leave them with no parent.

        def status_by(seconds: float) -> int | None:
            while time.monotonic() < started + seconds:
                with contextlib.suppress(psutil.NoSuchProcess):
                    family.update(process.children(recursive=True))
                with contextlib.suppress(psutil.TimeoutExpired):
                    return int(process.wait(1))
            return None

        try:
            status = status_by(most_seconds)
            verdict = "OUT OF TIME" if status is None else "FAILED" if status else "passed"
            if status is None and not psutil.WINDOWS:
                process.send_signal(signal.SIGINT)  # pytest then lists the failures so far.
                status_by(most_seconds + GRACE_SECONDS)
        finally:
            for each in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
        log.seek(0)
        return Outcome(name, verdict, time.monotonic() - started, log.read())


def heading(device: str) -> str:
    found = {each.name: each.version for each in metadata.distributions()}
    versions = [f"{name} {found[name]}" for name in sorted(found) if name.startswith(PACKAGES)]
    machine = f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    return f"# lazy on {device}\n\n{machine}\n\n{', '.join(versions)}\n\n"


def main() -> int:
    parts = ["tests", "fuzz", *TABLES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("device", choices=["cuda", "webgpu", EMULATED])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("-o", "--output", type=Path, default="gpu-report.md")
    parser.add_argument(
        "--seconds", type=float, default=MOST_SECONDS, help="for the tests, and for the timings"
    )
    options = parser.parse_args()
    device, verdicts = options.device, []
    try:
        report = options.output.open("w", encoding="utf-8")
    except OSError as error:
        parser.error(f"cannot write {options.output}: {error.strerror}")

    def record(outcome: Outcome) -> None:
        print(outcome.section(), end="", file=report, flush=True)
        print(f"{outcome.name}: {outcome.verdict}, in {outcome.seconds:.0f} s", flush=True)
        verdicts.append(outcome.verdict)

    with report, ThreadPoolExecutor() as threads:
        report.write(heading(device))
        # Always, since the tests would skip a missing GPU, and pass.
        record(run("check", ["-c", CHECK, device], CHECK_SECONDS))
        chosen = [each for each in checks(device).items() if each[0] in options.only]
        for outcome in threads.map(lambda each: run(*each, options.seconds), chosen):
            record(outcome)
        if tables := [name for name in TABLES if name in options.only]:
            arguments = ["-m", "benchmarks.gpu.timings", device, "--only", *tables]
            record(run("timings", arguments, options.seconds))
    print(f"The report is in {options.output}.")
    return any(verdict != "passed" for verdict in verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
