"""Reads and writes a kernel's arrays: one element, a run of adjacent lanes, or scattered lanes."""

from __future__ import annotations

from lazy.devices.cpu.codegen import formats
from lazy.devices.cpu.codegen.scope import Offsets, Scope, index_type
from lazy.devices.cpu.llvm.values import BOOL, I8, I64, POINTER, U64, Value, lesser, select
from lazy.devices.cpu.schedule.costs import NEAR_STEPS
from lazy.devices.cpu.target import LINE_BYTES, Target
from lazy.fusion.ir.kernels import Array, Load, Role, Store

_STEPS_AHEAD = 3  # Of a walk down columns. On Zen 5, one is too few to hide a fetch.


class ArrayAccess:
    def __init__(self, scope: Scope, target: Target):
        function, schedule = scope.function, scope.form.schedule
        kernel = schedule.kernel
        self.function, self.kernel, self.schedule, self.target = function, kernel, schedule, target
        arguments, _, _, scratch = function.parameters
        self.pointers = {
            array: function.argument(arguments, slot, POINTER)
            for slot, array in enumerate(kernel.inputs + kernel.outputs)
        }
        if schedule.held:
            self.pointers[schedule.held] = scratch
        for array, start in scope.form.scratch.items():
            self.pointers[array] = function.address(scratch, I8, scope.size(start))

    def load(self, load: Load, scope: Scope) -> Value:
        if load in scope.carried:
            return scope.carried[load].get()
        return formats.unpack(self._load_stored(load, scope), load.dtype, self.target)

    def _load_stored(self, load: Load, scope: Scope) -> Value:
        element = formats.memory_type(load.dtype)
        if load in scope.buffered:
            return self.function.load(element.times(scope.lanes_of(load)), scope.buffered[load])
        guard = scope.values[load.guard] if load.guard and load.guard not in scope.holding else None
        offsets = self._offsets(load, scope)
        if offsets.spread is None and offsets.step in NEAR_STEPS:
            return self._load_span(load.array, offsets, guard, scope)
        pointer, lanes, mask = self._locate(load, offsets, scope, guard)
        if scope.vector and lanes > pointer.type.lanes and load in scope.prefetched:
            # Down columns, an inner loop reads more rows than the hardware can follow at once.
            distance = self.function.constant(I64, _STEPS_AHEAD * lanes * load.dtype.itemsize)
            if scope.innermost is scope.vector.loop:
                distance = scope.size(scope.prefetched[load])
            ahead = self.function.address(pointer, I8, distance)
            for line in range(0, lanes * load.dtype.itemsize, LINE_BYTES):
                self.function.prefetch(self.function.address(ahead, I8, line), level=2)
        if guard is not None and guard.type.lanes == pointer.type.lanes == 1 < lanes:
            # A guard that is alike in every lane needs no mask: the read can go elsewhere.
            nbytes = lanes * load.dtype.itemsize
            zeros = self.function.table(f"zeros{nbytes}", I8, [0] * nbytes)
            pointer, guard, mask = select(guard, pointer, zeros), None, scope.mask
        if scope.active and guard is None and lanes > 1:
            return self.function.load_first(scope.active, element.times(lanes), pointer)
        return self.function.load(element.times(lanes), pointer, mask)

    def _load_span(
        self, array: Array, offsets: Offsets, guard: Value | None, scope: Scope
    ) -> Value:
        """Lanes that lie close together are read as one run and then shuffled into place."""
        assert scope.vector and isinstance(offsets.step, int)
        function, element, step = self.function, formats.memory_type(array.dtype), offsets.step
        lanes, mask = scope.vector.lanes, _mask(scope, guard)
        active, width = scope.active or lanes, lanes << (abs(step) - 1).bit_length()
        first = max(0, -step * (active - 1))
        places = [first + min(lane, active - 1) * step for lane in range(lanes)]
        pointer = function.address(self.pointers[array], element, offsets.base - first)
        if mask is None or (scope.active and guard is None):
            run = function.load_first(max(places) + 1, element.times(width), pointer)
            return run.shuffle(places)
        off = function.constant(BOOL.times(lanes), 0)
        lane_at = {place: lane for lane, place in enumerate(places[:active])}
        wanted = mask.splat(lanes).shuffle([lane_at.get(n, lanes) for n in range(width)], off)
        return function.load(element.times(width), pointer, wanted).shuffle(places)

    def store(self, store: Store, scope: Scope) -> None:
        value, dtype = scope.values[store.value], store.array.dtype
        stored = formats.pack(value, dtype, self.target)
        if store in scope.buffered:
            self.function.store(stored.splat(scope.lanes_of(store)), scope.buffered[store])
            return
        pointer, lanes, mask = self._locate(store, self._offsets(store, scope), scope, None)
        stored, is_run = stored.splat(lanes), lanes > pointer.type.lanes
        if store.adds:
            old = formats.unpack(self.function.load(stored.type, pointer, mask), dtype, self.target)
            stored = formats.pack(old + value.splat(lanes), dtype, self.target)
        if scope.active and lanes > 1:
            self.function.store_first(scope.active, stored, pointer)
        elif is_run and mask is None and store in scope.form.bypassing:
            self.function.store_past_cache(stored, pointer)
        else:
            self.function.store(stored, pointer, mask)

    def _locate(
        self, access: Load | Store, offsets: Offsets, scope: Scope, guard: Value | None
    ) -> tuple[Value, int, Value | None]:
        """An access's address, as a pointer or a vector of them, with its lanes and its mask."""
        array, address = access.array, self.function.address
        element = formats.memory_type(array.dtype)
        if offsets.step == 0 and offsets.spread is None:
            # One element cannot be masked, so a guarded read is steered inside the array instead.
            offset = offsets.base
            if guard is not None:
                offset = lesser(offset.to(U64), scope.size(scope.form.facts[access].last, U64))
            return address(self.pointers[array], element, offset), 1, None

        assert scope.vector
        pointer = address(self.pointers[array], element, offsets.base)
        if offsets.step != 1 or offsets.spread is not None:
            distances = scope.displacements(offsets, index_type(offsets.is_far))
            pointer = address(pointer, element, distances)
        return pointer, scope.vector.lanes, _mask(scope, guard)

    def _offsets(self, access: Load | Store, scope: Scope) -> Offsets:
        offsets = scope.offsets(scope.form.facts[access].offset)
        if access.array.role is not Role.SCRATCH or self.schedule.across_rows is None:
            return offsets
        # The lanes' rows are interleaved, so that one element of each makes a whole vector.
        return offsets._replace(step=offsets.step + 1)


def _mask(scope: Scope, guard: Value | None) -> Value | None:
    return scope.mask if guard is None else guard if scope.mask is None else guard & scope.mask
