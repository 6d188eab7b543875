"""The command line of a benchmark that is a list of separate measures."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence


def run_chosen(
    module: str, description: str | None, measures: Sequence[Callable[[], None]]
) -> None:
    known = {each.__name__: each for each in measures}
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=description)
    parser.add_argument("--only", nargs="+", choices=known, default=list(known))
    for name in parser.parse_args().only:
        known[name]()
