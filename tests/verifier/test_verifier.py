"""The verifier and the guards do catch the faults that they are for."""

import subprocess
import sys
from dataclasses import replace

import pytest

import lazy
from lazy.devices.host import PooledBuffer
from lazy.fusion.ir.kernels import Store
from lazy.scheduler.attempts import plans_for
from tests.guarded_memory import guarded_memory
from tests.oracles import normal
from tests.verifier.kernels import verify_kernel
from tests.verifier.plans import verify_plan


@pytest.fixture
def plan(cpu):
    x = lazy.asarray(normal(64, 64))
    y = lazy.nn.functional.softmax(x @ x) @ (x.T @ x)
    (scheduled,) = plans_for([y._node])
    return scheduled.executable.plan


def test_faults_of_a_plan(plan):
    verify_plan(plan)
    piled = plan.layout._replace(offsets=dict.fromkeys(plan.layout.offsets, 0))
    shrunk = tuple(slot._replace(shape=(63, 64)) for slot in plan.slots)
    for fault, complaint in [
        ({"steps": plan.steps[::-1]}, "before it is written"),
        ({"steps": plan.steps[:-1]}, "never written"),
        ({"layout": piled}, "overlap"),
        ({"slots": shrunk}, "outside its operand"),
    ]:
        with pytest.raises(AssertionError, match=complaint):
            verify_plan(replace(plan, **fault))


def test_faults_of_a_loops_frame(cpu):
    x = lazy.asarray(normal(64, 64))
    (y, _), _ = lazy.scan(lambda s, _: ((s[0].T + s[1].T, s[0]), None), (x, x), length=4)
    plan = plans_for([y._node])[0].executable.plan
    (step,) = plan.steps
    frame = step.loop.frame
    for fault, complaint in [
        (
            {"outputs": dict(zip(frame.outputs, [*frame.outputs.values()][::-1], strict=True))},
            "end in",
        ),
        ({"sources": {n: n for n in frame.sources}}, "dropped"),
        ({"nbytes": frame.nbytes - 1}, "too small"),
    ]:
        faulty = replace(step, work=replace(step.loop, frame=frame._replace(**fault)))
        with pytest.raises(AssertionError, match=complaint):
            verify_plan(replace(plan, steps=(faulty,)))


def test_faults_of_a_kernel(plan):
    (kernel,) = (step.work for step in plan.steps if hasattr(step.work, "stages"))
    *earlier, last = kernel.stages
    store = last.stores[0]
    shifted = replace(last, stores=(Store(store.array, store.offset + 1, store.value, False),))
    for stages, complaint in [
        ((*earlier, shifted), "out of bounds"),
        ((last, *earlier), "read too early"),
        (tuple(earlier), "not all written"),
    ]:
        with pytest.raises(AssertionError, match=complaint):
            verify_kernel(replace(kernel, stages=stages))


def test_a_write_just_past_a_buffer_is_found():
    with pytest.raises(AssertionError, match="outside its buffer"), guarded_memory():
        buffer = PooledBuffer(3, lazy.float32)
        buffer._block.memory[12] = 0


def test_a_read_further_on_crashes():
    script = """
import ctypes, lazy
from tests.guarded_memory import guarded_memory, host
with guarded_memory():
    buffer = host.PooledBuffer(16, lazy.float32)
    ctypes.string_at(buffer.address + 64, 1)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode < 0
