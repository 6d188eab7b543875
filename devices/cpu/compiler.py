"""Turns a generated function into machine code that this process can call."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from lazy import devices, fusion
from lazy.devices import disk_cache
from lazy.devices.cpu.function import ENTRY, Function
from lazy.devices.cpu.target import Target

_library_numbers = itertools.count()


class Routine:
    """Loaded machine code, which stays at `address` for as long as this object lives."""

    def __init__(self, object_code: bytes) -> None:
        library = llvm.JITLibraryBuilder().add_object_img(object_code)
        library.add_current_process().export_symbol(ENTRY)
        self._linked = library.link(_linker(), f"routine{next(_library_numbers)}")
        self.address: int = self._linked[ENTRY]


def load(description: str, generate: Callable[[], Function], target: Target) -> Routine:
    """Loads a function from the disk cache, or generates and compiles it.

    The description must tell this function from every other that the package can generate.
    """
    machine = f"{target.triple} {target.cpu} {sorted(target.features)}"
    key = "\n".join([_generator_digest(), llvmlite.__version__, machine, description])
    object_code = disk_cache.read(key)
    if object_code is None:
        object_code = target_machine(target).emit_object(optimized(generate(), target))
        disk_cache.write(key, object_code)
    return Routine(object_code)


def optimized(function: Function, target: Target) -> Any:
    """The function's module after the few passes it needs: it is vectorised already."""
    machine = target_machine(target)
    module = llvm.parse_assembly(str(function))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@functools.cache
def target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{name}" for name in sorted(target.features))
    # On x86 the features alone decide: a virtual machine may hide some that its CPU's name implies.
    cpu = "x86-64" if target.is_x86 else target.cpu
    if target.is_x86 and "avx512f" in target.features:
        # Measured on Ice Lake: a transpose is five times as fast with one load for each lane.
        features += ",+prefer-no-gather,+prefer-no-scatter"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


@functools.cache
def _generator_digest() -> str:
    """Changes whenever the code generator does, so stale machine code is never loaded."""
    folders = [*fusion.__path__, *devices.__path__]
    sources = [path for folder in folders for path in sorted(Path(folder).rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
