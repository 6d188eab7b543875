"""Checks that tests of memory share."""

import pytest

import lazy
from lazy.devices.host import HostMemory
from lazy.devices.host_pool import main_pool
from lazy.devices.usage import Usage

held_bytes = HostMemory().held_bytes


def on_gpus():
    """What earlier tests have left there, which `Usage` counts and a budget does not."""
    held_bytes()  # Settles the ledger.
    return sum(each.nbytes for each in Usage._entries if each.account is not main_pool)


def minimum_for(*tensors):
    with pytest.raises(lazy.BudgetError) as refusal, lazy.memory_budget(1):
        lazy.explain(tensors)
    minimum = refusal.value.minimum_bytes
    del refusal  # Its traceback holds the tensors.
    return minimum


def realize_within(budget, *tensors):
    """Checks that measured <= planned <= budget, and gives the plan."""
    with lazy.memory_budget(budget), lazy.profile() as profile:
        plan = lazy.explain(tensors)
        lazy.realize(tensors)
    assert profile.peak_bytes <= plan.peak_bytes <= budget
    assert max(Usage.peak, Usage.live + main_pool.pooled) <= budget + on_gpus()
    assert profile.launches == sum(kernel.launches for kernel in plan.kernels)
    return plan
