"""Compiles CUDA C with NVRTC, and keeps the results in memory and on disk.

CuPy's `RawModule` is not used, because it always compiles with subnormals flushed to zero.
"""

from __future__ import annotations

from importlib import resources
from typing import Any

from lazy.devices import disk_cache
from lazy.devices.contract import DeviceError
from lazy.devices.cuda.driver import INSTALL, Gpu

ENTRY_POINT = "fused"
PRELUDE = resources.files(__package__).joinpath("prelude.cuh").read_text()
# Every operation rounds once and as IEEE 754 says.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


class Compiler:
    """Turns kernels into images that the driver can load. It needs no GPU itself."""

    def __init__(self, nvrtc: Any, capability: int) -> None:
        try:
            version, known = nvrtc.getVersion(), nvrtc.getSupportedArchs()
        except (RuntimeError, OSError) as error:
            raise DeviceError(f"NVRTC, the CUDA compiler, cannot be loaded; {INSTALL}") from error
        if capability < min(known):
            raise DeviceError(
                f"CUDA {version[0]} has dropped GPUs older than sm_{min(known)}, and this one is "
                f"sm_{capability}; replace CuPy by an older build: pip install 'cupy-cuda12x[ctk]'"
            )
        # For a GPU that NVRTC does not know, the driver finishes the job from portable PTX.
        nearest = max(each for each in known if each <= capability)
        self._is_native = nearest == capability
        target = f"sm_{nearest}" if self._is_native else f"compute_{nearest}"
        self._nvrtc, self._options = nvrtc, (*_OPTIONS, f"--gpu-architecture={target}")
        self._identity = f"NVRTC {version} {' '.join(self._options)}\n"

    def image(self, source: str) -> bytes:
        key = self._identity + PRELUDE + source
        image = disk_cache.read(key)
        if image is None:
            image = self.compile(source, as_ptx=not self._is_native)
            disk_cache.write(key, image)
        return image

    def compile(self, source: str, *, as_ptx: bool = False) -> bytes:
        nvrtc = self._nvrtc
        program = nvrtc.createProgram(PRELUDE + source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, self._options)
            return bytes(nvrtc.getPTX(program) if as_ptx else nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError as error:
            log = nvrtc.getProgramLog(program)
            raise DeviceError(f"NVRTC failed with {error}:\n{log}\n{source}") from None
        finally:
            nvrtc.destroyProgram(program)


class Functions:
    """The kernels that one GPU has loaded. None is unloaded, since a launch may still need it."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._compiler = Compiler(gpu.cupy.cuda.nvrtc, int(gpu.device.compute_capability))
        self.loaded: dict[str, Any] = {}

    def load(self, source: str) -> Any:
        """A CuPy `Function`, which is called with a grid, a block and the arguments."""
        if source not in self.loaded:
            image = self._compiler.image(source)
            with self.gpu:
                module = self.gpu.cupy.cuda.Module()
                module.load(image)
                self.loaded.setdefault(source, module.get_function(ENTRY_POINT))
        return self.loaded[source]
