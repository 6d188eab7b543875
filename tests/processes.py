"""Runs Python in a fresh process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SUMS = """
import hashlib, numpy as np, lazy
x = lazy.asarray(np.random.default_rng(0).standard_normal((1001, 1003), np.float32))
def digest():
    results = [x.sum(), x.sum(0), lazy.exp(x).mean(1), x @ x.T]
    return hashlib.sha1(b"".join(each.numpy().tobytes() for each in results)).hexdigest()
"""


def python(*arguments, check=True, **settings):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"} | settings
    finished = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert (finished.returncode == 0) == check, finished.stderr
    return finished.stdout if check else finished.stderr
