"""A case is a program and a way to run it. One that fails is shrunk."""

import contextlib
import functools
import gc
import tempfile
from dataclasses import dataclass, fields, replace
from random import Random
from unittest import mock

import numpy as np

import lazy
from lazy.devices import registry
from lazy.devices.cpu import target
from lazy.devices.cpu.chains import cuts
from lazy.devices.cpu.device import CpuDevice
from lazy.devices.usage import Usage
from lazy.scheduler.cache import record_of
from lazy.scheduler.memory import plans
from lazy.scheduler.runtime import native
from lazy.tracing import keyed
from tests.fuzzer.layers import quantised_model
from tests.fuzzer.mixed import Mixed
from tests.fuzzer.programs import WRITING, Chained, Complex, Exact, Smooth
from tests.guarded_memory import guarded_memory
from tests.interpreting import always_interpreted
from tests.random_programs import MOST_ELEMENTS

INTERPRETER = "interpreter"  # In place of a device.


@dataclass(frozen=True)
class Case:
    seeds: tuple[int, ...]  # Of the first input, and then of each step.
    has_gradient: bool = False
    most: int = MOST_ELEMENTS
    threads: int = 1
    budget: float | None = None  # From 0, the least that works, to 1, what it takes with none.
    spills: bool = False  # Whether the budget is less than the least, with a folder for the rest.
    is_jitted: bool = False
    is_packed: bool = True  # An arena has no guard pages inside it.
    keeps_values: bool = True  # Otherwise plans may write over their inputs.
    in_turns: bool = False  # Whether each result is a request of its own.
    in_pieces: bool = False  # As a launch of several seconds would run.
    is_complex: bool = False
    writes: bool = False  # Whether it is mostly small writes into large arrays.
    chains: bool = False  # Whether it is mostly attention and wide layers, chained however small.
    lengths: tuple[int, ...] = ()  # If any, it mixes all features, and runs with each as its rows.


def drawn(seed):
    random = Random(seed)
    has_gradient, chance = random.random() < 0.1, lambda share: random.random() < share
    budget = random.choice([0, 0, 0.1, 0.4]) if chance(0.3 if has_gradient else 0.08) else None
    return Case(
        tuple(random.getrandbits(32) for _ in range(random.randint(2, 11))),
        has_gradient,
        threads=random.choice([1, 1, 2, 3, 5]),
        budget=budget,
        spills=budget is not None and chance(0.15),
        is_jitted=budget is None and chance(0.1),
        is_packed=chance(0.5),
        keeps_values=chance(0.5),
        in_turns=budget is None and chance(0.2),
        in_pieces=chance(0.15),
        is_complex=not has_gradient and chance(0.04),
        writes=chance(0.25),
        chains=chance(0.08),
    )


def drawn_mixed(seed):
    random, case = Random(-1 - seed), drawn(seed)
    budget = random.choice([None, None, None, 0, 0.1, 0.4])
    lengths = random.sample([4, 5, 8, 17, 31, 33, 48, 64, 65, 130], random.choice([1, 1, 1, 5]))
    return replace(
        case,
        seeds=case.seeds[:6],
        has_gradient=random.random() < 0.7,
        budget=budget,
        spills=budget is not None and random.random() < 0.15,
        is_jitted=budget is None and case.is_jitted,
        in_turns=budget is None and case.in_turns,
        is_complex=False,
        writes=False,
        chains=random.random() < 0.5,
        lengths=tuple(lengths),
    )


@functools.cache
def _cpu_with(threads):
    return CpuDevice("cpu", target.host(), threads)


def check(case, device):
    """Raises if lazy and NumPy disagree, a budget is broken, or a kernel strays."""
    record_of.cache_clear()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(registry.opened, cpu=_cpu_with(case.threads)))
        if not case.is_packed:
            stack.enter_context(mock.patch.object(plans, "packed_within", lambda plan, _: plan))
        if case.chains:
            limits = replace(CpuDevice.limits, least_chained_elements=1)
            stack.enter_context(mock.patch.object(CpuDevice, "limits", limits))
        if case.in_pieces:
            stack.enter_context(mock.patch.object(cuts, "_MULTIPLY_ADDS_PER_ROUND", 200_000))
            stack.enter_context(mock.patch.object(native, "_BYTES_PER_CALL", 20_000))
        stack.callback(record_of.cache_clear)
        stack.callback(quantised_model.cache_clear)
        if device == INTERPRETER:
            stack.enter_context(
                always_interpreted(in_place=not case.is_packed, short_way=case.threads < 3)
            )
            device = "numpy"  # Whose memory it uses.
        else:
            stack.enter_context(lazy.use_device(device))
        stack.enter_context(guarded_memory())
        for each in [replace(case, lengths=(rows,)) for rows in case.lengths] or [case]:
            _compare(each, device)


def _compare(case, device):
    program, expected, tensors = (_replayed if case.is_jitted else _built)(case)
    try:
        if case.budget is not None:
            _realize_within_budget(case, device, tensors)
        for each in tensors if case.in_turns else [tensors]:
            lazy.realize(each)
        program.compare(expected, [each.numpy() for each in tensors])
    except Exception as error:
        error.add_note("\n".join(program.log))
        raise


def _built(case, tensor_of=lazy.asarray):
    kind = Smooth if case.has_gradient else Complex if case.is_complex else Exact
    kind = Chained if case.chains else WRITING[kind] if case.writes else kind
    if case.lengths:
        program = Mixed(case.seeds, case.most, tensor_of, case.lengths[0], case.has_gradient)
    else:
        program = kind(case.seeds[:4] if case.chains else case.seeds, case.most, tensor_of)
    expected, tensors = zip(*program.results(), strict=True)
    if not case.keeps_values:
        program.values = program.writable = []
    return program, expected, list(tensors)


def _replayed(case):
    """Traces on the inputs reversed, and replays on the real ones."""
    arrays = []
    program, expected, _ = _built(case, lambda array: arrays.append(array) or lazy.asarray(array))

    @lazy.jit
    def run(inputs, models):  # It replays only what it can reach by a name.
        built = []

        def build():
            remaining = iter(inputs)
            built.append(_built(case, lambda _: next(remaining))[2])

        keyed(build)  # Hides the seeded generator, for which jit would refuse to replay.
        return [each.copy() for each in built.pop()]  # A view of an argument is not replayed.

    run([np.asarray(np.flip(array)) for array in arrays], program.models)
    tensors = run(arrays, program.models)
    # The gradient of a `while_loop` reads how many turns it took.
    reads = case.has_gradient and any("while_loop" in line for line in program.log)
    assert run.replays == 1 or reads, lazy.explain(run).why_not_replayed
    return program, expected, tensors


def _realize_within_budget(case, device, tensors):
    try:
        with lazy.memory_budget(1):
            lazy.explain(tensors)
        return  # There is nothing to compute.
    except lazy.BudgetError as refusal:
        least = refusal.minimum_bytes
    budget = least + int(case.budget * lazy.explain(tensors).peak_bytes)
    memories = [registry.device_named(name).memory for name in (device, "cpu")]
    held = max(memory.held_bytes() for memory in memories)
    if case.spills:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.suppress(lazy.BudgetError),
            lazy.memory_budget((least + held) // 2, spill_dir=folder),
        ):
            lazy.realize(tensors)
        return
    with lazy.memory_budget(budget), lazy.profile() as profile:
        planned = lazy.explain(tensors).peak_bytes
        lazy.realize(tensors)
    assert profile.peak_bytes <= planned, "it took more than was planned"
    on_host = device in registry.HOST_DEVICES
    gpus = {each.memory for each in registry.opened.values()} - {memories[1]}
    on_gpus = sum(memory.held_bytes() for memory in gpus)
    most = Usage.peak - on_gpus if on_host else memories[0].held_bytes()
    assert most <= max(budget, held), "it took more than the budget"


def failure_of(case, device):
    try:
        check(case, device)
    except Exception as error:
        return error
    return None


def shrunk(case, fails):
    """Takes out steps, settings and elements for as long as it still fails."""
    while True:
        seeds = case.seeds
        simpler = [replace(case, seeds=seeds[:n] + seeds[n + 1 :]) for n in range(1, len(seeds))]
        simpler += [replace(case, lengths=(rows,)) for rows in case.lengths]
        simpler += [replace(case, **{each.name: each.default}) for each in fields(case)[3:-1]]
        simpler += [
            replace(case, most=most) for most in (10, 100, 1000, 10_000) if most < case.most
        ]
        gc.collect()
        if (found := next((n for n in simpler if n != case and fails(n)), None)) is None:
            return case
        case = found
