"""Runs a function in the middle of another, wherever Python could run a signal handler."""

import itertools
import sys


def interrupt():
    raise KeyboardInterrupt


def at_moment(moment, handler, work):
    """Calls `work` with `handler` at one moment. Gives whether that came, and any interrupt."""
    events = itertools.count()

    def profile(frame, event, function):
        del function  # Through the traceback it would keep its object alive, as no handler does.
        if event in ("call", "c_return") and next(events) == moment:
            handler()

    # The hook also sees a generator being closed, where no signal arrives and an error is lost.
    reporter, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt as error:
        return True, error
    finally:
        sys.setprofile(None)
        sys.unraisablehook = reporter
    return next(events) > moment, None


def at_each_moment(handler, work, stride=1):
    """Calls `work` again and again, with `handler` at a later moment each time, and yields after.

    It yields the `KeyboardInterrupt` that came out, if any, whose traceback keeps its frames alive.
    """
    for moment in itertools.count(0, stride):
        has_come, raised = at_moment(moment, handler, work)
        if not has_come:
            assert moment, "the work made no calls"
            return
        yield raised
