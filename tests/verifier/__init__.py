"""Checks every plan that a test makes, and every kernel in it, before it can run."""

from unittest import mock

from lazy.scheduler.runtime.executable import Executable
from tests.verifier.plans import verify_plan


def verifying():
    """A patch, to enter or to start."""
    initialise = Executable.__init__

    def verified(self, plan, memories):
        verify_plan(plan)
        initialise(self, plan, memories)

    return mock.patch.object(Executable, "__init__", verified)
