"""The one routine that runs every chain. It walks a job's blocks, and makes each block's calls."""

from __future__ import annotations

from lazy.devices.cpu.chains.program import CALL_PREFIX, LINE_COLUMNS, DriverWords, Register
from lazy.devices.cpu.llvm.function import Function
from lazy.devices.cpu.llvm.values import BOOL, I8, I32, I64, POINTER, Value, greater, lesser
from lazy.devices.cpu.runtime.tasks import call_task, task_function


def driver() -> Function:
    return _Driver().function


class _Driver:
    def __init__(self) -> None:
        self.function = function = task_function()
        self.words, first, stop, self.scratch = function.parameters
        slots = range(len(DriverWords._fields))
        self.given = given = DriverWords(*(function.argument(self.words, n, I64) for n in slots))
        self._set(Register.SCRATCH, function.emit(I64, f"ptrtoint {self.scratch} to i64"))
        with function.loop(first, stop) as job:
            matrix, slice_ = job // given.slices, job % given.slices
            self._set(Register.MATRIX, matrix)
            self._set(Register.SLICE, slice_)
            self._call(given.job_calls, given.bounds_calls)
            # A job stops trying at its first failed check, since each costs a block run twice.
            self.skips = function.variable(given.bounds_calls < given.row_calls)
            with function.loop(given.first_block + slice_, given.stop_block, given.slices) as block:
                row = block * given.block_rows
                self._set(Register.ROW, row)
                self._set(Register.POSITION, matrix * given.rows + row)
                self._run_block(lesser(given.rows - row, given.block_rows))

    def _run_block(self, height: Value) -> None:
        function, given = self.function, self.given
        self._set(Register.HEIGHT, height)
        start, stop = function.variable(height.like(0)), function.variable(given.columns)
        with function.when(self.skips.get()):
            self._call(given.bounds_calls, given.row_calls)
            first, last = self._columns_in_view(height)
            start.set(first)
            stop.set(last)
        is_pending = function.variable(function.constant(BOOL, 1))
        with function.repeat_while(is_pending.get):
            self._set(Register.START, start.get())
            self._set(Register.STOP, stop.get())
            self._call(given.row_calls, given.check_calls)
            is_pending.set(function.constant(BOOL, 0))
            with function.when(stop.get() - start.get() < given.columns):
                self._call(given.check_calls, given.sum_calls)
                with function.loop(0, height) as row:
                    passes = function.load(I8, self._in_scratch(given.passes_offset + row))
                    is_pending.set(is_pending.get() | passes.equals(0))
                self.skips.set(~is_pending.get())
                start.set(height.like(0))
                stop.set(given.columns)
        self._call(given.sum_calls, given.end)

    def _columns_in_view(self, height: Value) -> tuple[Value, Value]:
        function, given = self.function, self.given
        start, stop = function.variable(given.columns), function.variable(height.like(0))
        with function.loop(0, height) as row:
            first, last = (
                function.load(I32, self._in_scratch(offset + row * 4)).to(I64)
                for offset in (given.starts_offset, given.stops_offset)
            )
            start.set(lesser(start.get(), first))
            stop.set(greater(stop.get(), last))
        end = (stop.get() + (LINE_COLUMNS - 1)) & -LINE_COLUMNS
        return start.get() & -given.panel_columns, lesser(end, given.columns)

    def _call(self, first: Value, stop: Value) -> None:
        """Makes the calls that lie between two places in the words."""
        function, call = self.function, self._in_scratch(self.given.call_offset)
        cursor = function.variable(first)

        def read() -> Value:
            cursor.set((place := cursor.get()) + 1)
            return function.load(I64, function.address(self.words, I64, place))

        with function.repeat_while(lambda: cursor.get() < stop):
            words, moves = read(), read()
            with function.loop(0, words) as place:
                function.store(read(), function.address(call, I64, place))
            with function.loop(0, moves):
                word, source = (
                    function.address(each, I64, read()) for each in (call, self.scratch)
                )
                value, divisor = function.variable(function.load(I64, source)), read()
                with function.when(divisor > 1):
                    value.set(value.get() // divisor)
                function.store(function.load(I64, word) + value.get() * read(), word)
            routine, start, end, scratch = (
                function.argument(call, *each) for each in enumerate((POINTER, I64, I64, POINTER))
            )
            call_task(routine, function.address(call, I64, CALL_PREFIX), start, end, scratch)

    def _set(self, register: Register, value: Value) -> None:
        self.function.store(value, self.function.address(self.scratch, I64, int(register)))

    def _in_scratch(self, offset: Value) -> Value:
        return self.function.address(self.scratch, I8, offset)
