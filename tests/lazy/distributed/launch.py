"""Starts real ranks on this machine."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.optional import missing, required
from tests.processes import ROOT


def run(ranks, *arguments, timeout=120, **variables):
    """Runs Python under mpiexec or, if `ranks` is None, alone. A hang fails the test."""
    command = [sys.executable, *map(str, arguments)]
    if ranks is not None:
        required("mpi4py")
        launcher = shutil.which("mpiexec", path=Path(sys.executable).parent)
        launcher = launcher or shutil.which("mpiexec") or missing("needs mpiexec")
        command = [launcher, "-n", str(ranks), *command]
    sharing_cores = {"LAZY_NUM_THREADS": "1", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
    environment = os.environ | sharing_cores | {"PYTHONPATH": str(ROOT)} | variables
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGTERM)  # The launcher passes it on to the ranks.
            raise
    return process.returncode, output


def succeed(ranks, *arguments, **variables):
    status, output = run(ranks, *arguments, **variables)
    assert status == 0, output
    return output
