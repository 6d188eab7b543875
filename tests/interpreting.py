"""Makes the interpreter take whatever it can, however well a plan would repay."""

import contextlib
from unittest import mock

from lazy.scheduler.interpreter import buffers, decision, evaluation, small


@contextlib.contextmanager
def always_interpreted(*, in_place=False, short_way=True):
    """With `in_place`, it treats every array as large enough to be reused."""
    with contextlib.ExitStack() as stack:
        patches = [(decision, "saving_of", lambda *_, **__: 0)]
        if not short_way:
            patches.append((small, "computed", lambda *_: False))
        if in_place:
            patches += [
                (small, "LEAST_WRITTEN_BYTES", 1),
                (evaluation, "_LEAST_REUSED", 1),
                (decision, "LEAST_WRITTEN_BYTES", 1),
                (buffers, "LEAST_MAPPED_BYTES", 1),
            ]
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield
