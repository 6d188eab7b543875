"""Turns a generated function into machine code that this process can call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from lazy.devices import disk_cache, shortage, slack, source_version
from lazy.devices.background import map_in_background
from lazy.devices.cpu.llvm.function import ENTRY
from lazy.devices.cpu.target import Target, host
from lazy.devices.host_pool import main_pool
from lazy.devices.system_memory import affordable_threads

# A linker keeps 9 kB for each routine that it has ever loaded, until it goes with the last one.
_ROUTINES_PER_LINKER = 64

# The packages whose source decides what code a key stands for.
GENERATOR = ("lazy.devices", "lazy.fusion", "lazy.graph")

_library_numbers = itertools.count()
_idle_machines: dict[Target, list[Any]] = {}
# The linker and library of each routine. They outlive it until the next load, so that LLVM is not
# called on whichever thread drops the routine.
_libraries: dict[weakref.ref[LoadedRoutine], tuple[Any, Any]] = {}
_dropped: list[weakref.ref[LoadedRoutine]] = []
_lasting: dict[str, LoadedRoutine] = {}


class Source(NamedTuple):
    """A routine that is generated only if its machine code is not at hand."""

    key: str  # With the target and the generator's own source, it decides the code.
    generate: Callable[[], object]  # Gives a module of LLVM IR, or a `Function`.

    @classmethod
    def of(cls, generate: Callable[..., object], *arguments: object) -> Source:
        """The routine that a function of this package makes of arguments with lasting `repr`s."""
        key = f"{generate.__module__}.{generate.__qualname__}{arguments}"
        return cls(key, functools.partial(generate, *arguments))


class _Compiles:
    """How many compiles are under way."""

    lock = threading.RLock()
    count = 0


class LoadedRoutine:
    """Loaded machine code, which stays at `address` for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(code)
        library.add_current_process().export_symbol(ENTRY)
        number = next(_library_numbers)
        linker = _linker(number // _ROUTINES_PER_LINKER)
        linked = library.link(linker, f"routine{number}")
        self.address: int = linked[ENTRY]
        _libraries[weakref.ref(self, _dropped.append)] = linker, linked
        with contextlib.suppress(IndexError):
            while True:
                del _libraries[_dropped.pop()]


def load_all(
    sources: Sequence[Source], target: Target, threads: int = 1, lasting: Sequence[Source] = ()
) -> list[LoadedRoutine]:
    """Loads routines from the disk cache, or compiles each while the next is generated.

    `lasting` routines are those that `lasting_routine` will soon be asked for. Beside the others,
    they are compiled on cores that would be idle.
    """
    lasting = [each for each in lasting if each.key not in _lasting]
    wanted = [(each, target) for each in sources] + [(each, host()) for each in lasting]
    if not wanted:
        return []
    shortage.make_room_for_native_code()
    if is_budgeted := main_pool.ceiling is not None:
        slack.trim_heap(main_pool.held_bytes() + main_pool.pooled, spare=0)
    codes = _machine_code(wanted, threads)
    (routines,) = map_in_background(lambda each: list(map(LoadedRoutine, each)), [codes])
    for source, routine in zip(lasting, routines[len(sources) :], strict=True):
        _lasting.setdefault(source.key, routine)  # A signal handler may have its address already.
    if is_budgeted:
        slack.page_out_compiler()
    return routines[: len(sources)]


def lasting_routine(source: Source) -> LoadedRoutine:
    """One of the runtime's own routines, which stays loaded."""
    if source.key not in _lasting:
        load_all([], host(), lasting=[source])
    return _lasting[source.key]


def _machine_code(wanted: Sequence[tuple[Source, Target]], threads: int) -> list[bytes]:
    keys = [_key_prefix(target) + source.key for source, target in wanted]
    codes = [disk_cache.read(key) or b"" for key in keys]
    if missing := [number for number, code in enumerate(codes) if not code]:
        modules = ((str(wanted[n][0].generate()), wanted[n][1]) for n in missing)
        threads = max(1, affordable_threads(threads))
        compiled = map_in_background(lambda module: object_code(*module), modules, threads)
        may_keep = not source_version.has_changed(GENERATOR)
        for number, code in zip(missing, compiled, strict=True):
            codes[number] = code
            if may_keep:
                disk_cache.write(keys[number], code)
    return codes


@functools.cache
def _key_prefix(target: Target) -> str:
    machine = f"{target.triple} {target.cpu} {_features(target)}"
    return f"{source_version.of(GENERATOR)} {llvmlite.__version__} {machine}\n"


@contextlib.contextmanager
def _instructions_in_written_order() -> Iterator[None]:
    """Makes LLVM keep instructions in the order in which they were generated.

    To save registers, LLVM's scheduler would run an unrolled loop's chains one after another.

    That is up to half again as slow on Zen 3. The option is shared with any other user of llvmlite.
    """
    with _Compiles.lock:
        _Compiles.count += 1
        if _Compiles.count == 1:
            llvm.set_option("lazy", "-enable-misched=false")
    try:
        yield
    finally:
        with _Compiles.lock:
            _Compiles.count -= 1
            if not _Compiles.count:
                llvm.set_option("lazy", "-enable-misched=true")


def object_code(text: str, target: Target) -> bytes:
    """Compiles a module of LLVM IR.

    llvmlite holds one lock around every call. The call in which the time goes is made without it,
    which LLVM allows, since no other thread has the module's context or the target machine.
    """
    library = llvm.ffi.lib
    emit = getattr(library.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    with (
        _target_machine(target) as machine,
        _optimized(text, machine) as module,
        llvm.ffi.OutputString() as complaint,
    ):
        if emit is None:
            return bytes(machine.emit_object(module))
        if not (code := emit(machine, module, 1, complaint)):
            raise RuntimeError(str(complaint))
    try:
        start, size = library.LLVMPY_GetBufferStart(code), library.LLVMPY_GetBufferSize(code)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(code)


@contextlib.contextmanager
def _optimized(text: str, machine: Any) -> Iterator[Any]:
    """The module after the few passes it needs: it is vectorised already."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        with (
            llvm.create_new_module_pass_manager() as passes,
            llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder,
        ):
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
            passes.add_instruction_combine_pass()
            passes.run(module, builder)
            # Closing a pass manager does not free it: it inherits the wrong method for that.
            llvm.newpassmanagers.NewPassManager._dispose(passes)
            passes.detach()
        yield module


@contextlib.contextmanager
def _target_machine(target: Target) -> Iterator[Any]:
    """A target machine for one compile, during which it keeps state and cannot be shared."""
    idle = _idle_machines.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    with _instructions_in_written_order():
        yield machine
    idle.append(machine)


def _new_machine(target: Target) -> Any:
    _initialize()
    # On x86 the features alone decide: a virtual machine may hide some that its name implies.
    cpu = "x86-64" if target.is_x86 else target.cpu
    # Windows has only the older linker, for which addresses must be whole, and not offsets.
    reloc, model = ("default", "jitdefault") if target.is_windows else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=cpu, features=_features(target), opt=2, reloc=reloc, codemodel=model, jit=True
    )


def _features(target: Target) -> str:
    features = [f"+{name}" for name in sorted(target.features)]
    if target.is_x86 and "avx512f" in target.features:
        # Measured on Ice Lake: a transpose is five times as fast with one load for each lane.
        features += ["+prefer-no-gather", "+prefer-no-scatter"]
    if not target.is_x86:  # The name implies SVE, say, though the system has switched it off.
        features += [f"-{name}" for name in sorted(target.disabled)]
    return ",".join(features)


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink loads an object in one piece. The older linker may put its constants out of reach.
    return llvm.create_lljit_compiler(use_jit_link=not host().is_windows)
