"""Checks every plan that a test makes, and every kernel in it, before it can run."""

import contextlib
from unittest import mock

from lazy.graph.sizes import varies
from lazy.scheduler.runtime.executable import Executable
from lazy.scheduler.sizes.resizing import ResizedExecutable
from tests.verifier.plans import verify_plan


@contextlib.contextmanager
def verifying():
    """A plan whose sizes vary is verified at each length that it is given."""
    initialise, resize = Executable.__init__, ResizedExecutable.__init__

    def verified(self, plan, memories):
        works = (step.work for step in plan.steps)
        is_general = any(varies(slot.nbytes) for slot in plan.slots)
        if not (is_general or any(getattr(work, "varies", False) for work in works)):
            verify_plan(plan)
        initialise(self, plan, memories)

    def resized(self, resizer, plan, *rest):
        verify_plan(plan)
        resize(self, resizer, plan, *rest)

    with (
        mock.patch.object(Executable, "__init__", verified),
        mock.patch.object(ResizedExecutable, "__init__", resized),
    ):
        yield
