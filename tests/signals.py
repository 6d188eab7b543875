"""Runs a function in the middle of another, wherever Python could run a signal handler."""

import itertools
import sys


def interrupt():
    raise KeyboardInterrupt


def at_each_moment(handler, work, stride=1):
    """Calls `work` again and again, with `handler` at a later moment each time, and yields after.

    It yields the `KeyboardInterrupt` that came out, if any, whose traceback keeps its frames alive.
    """
    for moment in itertools.count(0, stride):
        events, raised = itertools.count(), None

        def profile(frame, event, _, events=events, moment=moment):
            if event in ("call", "c_return") and next(events) == moment:
                handler()

        try:
            sys.setprofile(profile)
            work()
        except KeyboardInterrupt as error:
            raised = error
        finally:
            sys.setprofile(None)
        if next(events) <= moment:
            assert moment, "the work made no calls"
            return
        yield raised
