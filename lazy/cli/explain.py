"""Runs a script as it is, and saves the largest plan that it ran."""

from __future__ import annotations

import contextlib
import runpy
import sys
import traceback
import weakref
from collections.abc import Sequence
from pathlib import Path

from lazy.scheduler.diagnostics.profiler import Profile, recording_in
from lazy.scheduler.diagnostics.report.gather import report_on
from lazy.scheduler.diagnostics.watchers import watching
from lazy.scheduler.plan.workload import workload_of
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.schedule import Scheduled
from lazy.viz.explanation import Explanation


class Largest:
    """The plan that has moved the most bytes so far, and a profile of its latest whole run."""

    def __init__(self) -> None:
        self.explanation: Explanation | None = None
        # Of the current plan only, so that a long script does not fill it.
        self.running = Profile()
        self._profile: Profile | None = None
        self._size = -1
        self._seen: weakref.WeakSet[Executable] = weakref.WeakSet()
        self._executable: Executable | None = None
        self._is_running = False

    def consider(self, scheduled: Scheduled) -> None:
        self._settle()
        executable = scheduled.executable
        if executable not in self._seen:
            self._seen.add(executable)
            steps = executable.plan.launches()
            size = sum(times * workload_of(plan, step).bytes_moved for plan, step, times in steps)
            if size > self._size:
                self._size, self._executable, self._profile = size, executable, None
                self.explanation = Explanation(report_on([scheduled]))
        self._is_running = executable is self._executable

    @property
    def profile(self) -> Profile | None:
        self._settle()
        return self._profile

    def _settle(self) -> None:
        events, self.running.events = self.running.events, []
        if self._is_running and self.explanation and len(events) == self.explanation.launches:
            self._profile = Profile(events=events)


def explain_script(script: Path, arguments: Sequence[str], output: Path) -> int | str:
    """Gives the exit status. A script that fails or is interrupted still gets its page."""
    largest = Largest()
    with watching(largest.consider), recording_in(largest.running):
        status = _run(script, arguments)
    if largest.explanation is None:
        print(f"{script} ran no plan, so there is nothing to explain", file=sys.stderr)
        return status or 1
    try:
        largest.explanation.save(output, profile=largest.profile)
    except OSError as error:
        return f"cannot write {output}: {error.strerror}"
    print(f"Wrote {output}: {largest.explanation!r}", file=sys.stderr)
    return status


def _run(script: Path, arguments: Sequence[str]) -> int | str:
    """As `python script.py` would."""
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        with contextlib.chdir("."):
            runpy.run_path(str(script.absolute()), run_name="__main__")
    except SystemExit as ending:
        return ending.code or 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") != "__main__":
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
        return 1
    return 0
