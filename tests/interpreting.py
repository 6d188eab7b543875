"""Makes the interpreter take whatever it can, however well a plan would repay."""

import contextlib
from unittest import mock

from lazy.scheduler.interpreter import buffers, decision, evaluation, small


@contextlib.contextmanager
def always_interpreted(*, in_place=False):
    """With `in_place`, it treats every array as large: none takes the short way or is copied."""
    with contextlib.ExitStack() as stack:
        patches = [(decision, "saving_of", lambda *_, **__: 0)]
        if in_place:
            patches += [
                (small, "BREAK_EVEN_SECONDS", -1),
                (evaluation, "_LEAST_REUSED", 1),
                (decision, "_LEAST_WRITTEN_BYTES", 1),
                (buffers, "LEAST_DONATED_BYTES", 1),
            ]
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield
