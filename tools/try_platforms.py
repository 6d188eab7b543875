"""Installs the wheel for Windows and for ARM, and tests and trains with it on this x86-64 Linux.

It needs `micromamba`, and Debian's `wine`, `wine64`, `binutils`, `qemu-user` and
`libc6-arm64-cross`. Python comes from conda-forge, and the packages from pip's index.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PYTHON = "3.12"
TEST_PACKAGES = ("pytest", "hypothesis", "mpmath", "tqdm", "colorama")
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")

# What depends most on the system or the instruction set: files, or some tests of them.
CROSS_SECTION = {
    "test_platform.py": [],
    "test_threads.py": ["a_thread_started_inside_modes_is_in_none_of_them"],
    "devices/test_containers.py": [],
    "devices/cpu/test_matmul.py": [
        "sizes_need_not_fill_tiles_or_blocks[(13, 31, 17)-float64]",
        "sizes_need_not_fill_tiles_or_blocks[(101, 127, 530)-float32]",
        "sizes_need_not_fill_tiles_or_blocks[(211, 10, 300)-float32]",
    ],
    "devices/test_values.py": [
        "nan_wins_on_either_side[cpu]",
        "special_arguments_give_exact_results[cpu]",
        "a_product_is_not_contracted_into_the_next_sum[cpu]",
        "float64_rounds_to_float16_once[cpu]",
        "integer_division_floors_and_never_traps[cpu]",
        "halves_accumulate_in_float32[cpu]",
    ],
    "scheduler/control/test_native_loops.py": ["a_tiny_body_updates_a_large_carry_where_it_lies"],
    "scheduler/test_spilling.py": ["the_disk_is_used_only_if_it_is_offered"],
    "lazy/files/test_checkpoints.py": ["plain_data_comes_back_as_it_was"],
    "lazy/files/test_tensors.py": [
        "what_is_saved_comes_back_in_order_and_others_can_read_it",
        "a_damaged_tensor_is_named_and_can_still_be_salvaged",
        "a_missing_folder_is_named",
    ],
}
TESTS = [
    f"tests/{file}{test}"
    for file, names in CROSS_SECTION.items()
    for test in [f"::test_{name}" for name in names] or [""]
]
TEXT = "the cat sat on the mat, and the shop was shut.\n" * 40
TRAINING = "text --width=32 --layers=1 --context=16 --batch=8 --steps=40 --lr=0.02 --sample=5"
MOST_LOSS = 1.2  # It starts at 5.5, and the bytes' frequencies alone would give 2.4.


class Guest(NamedTuple):
    """A Python for another system."""

    conda_platform: str
    wheel_platforms: tuple[str, ...]
    site: str  # Its packages' folder.


WINDOWS = Guest("win-64", ("win_amd64",), "Lib/site-packages")
ARM = Guest(
    "linux-aarch64",
    tuple(f"manylinux_2_{glibc}_aarch64" for glibc in range(17, 35)),
    f"lib/python{PYTHON}/site-packages",
)
PLATFORMS = {"windows": WINDOWS, "arm": ARM, "arm-sve": ARM}


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)


def built_wheel(folder: Path) -> Path:
    """Copies the tree, and leaves beside the wheel only what is not in it."""
    source = folder / "source"
    shutil.rmtree(source, ignore_errors=True)
    litter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=litter)
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", source / "dist", source)
    for package in ("lazy", "fusion", "devices", "scheduler", "build"):
        shutil.rmtree(source / package)
    return next(source.glob("dist/*.whl"))


def install(guest: Guest, wheel: Path, prefix: Path) -> None:
    options = ["--upgrade", "--no-compile", "--only-binary=:all:", f"--python-version={PYTHON}"]
    options += [f"--platform={each}" for each in guest.wheel_platforms]
    options += ["--no-warn-conflicts"]  # They would be with this Python's packages.
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", prefix / guest.site, *options]
    if any((prefix / guest.site).glob("lazy_dataflow-*")):  # An earlier run has left the rest.
        run(*pip, "--no-deps", wheel)
        return
    conda = ["-c", "conda-forge", "--platform", guest.conda_platform]
    run("micromamba", "create", "-qy", "-p", prefix, *conda, f"python={PYTHON}")
    run(*pip, wheel, *TEST_PACKAGES)


def under_wine(prefix: Path) -> list[object]:
    """Makes up for three gaps in Wine 8, which Windows does not have."""
    (prefix / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # Python's `platform` does without it.
    # Packages in Rust need this function, which an older one can stand in for.
    (exports := prefix / "bcryptprimitives.def").write_text(
        "EXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
    )
    run("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", exports.with_suffix(".dll"), exports)
    # NumPy needs Microsoft's own C library, which Python brings.
    overrides = "WINEDLLOVERRIDES=ucrtbase=n,b;mscoree,mshtml,winedbg.exe="
    wine = ["env", f"WINEPREFIX={prefix}/wine", "WINEDEBUG=-all", overrides, "wine"]
    run(*wine, "winecfg", "-v", "win10")
    return [*wine, prefix / "python.exe"]


def under_qemu(prefix: Path, *, has_sve: bool) -> list[object]:
    """A Neoverse V1, whose model has SVE. LLVM reads `/proc/cpuinfo`, which qemu does not fake."""
    system = prefix / ("with-sve" if has_sve else "without-sve")
    shutil.rmtree(system, ignore_errors=True)
    (system / "proc").mkdir(parents=True)
    (system / "lib").symlink_to(ARM_LIBRARIES)
    features = "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp" + " sve" * has_sve
    (system / "proc/cpuinfo").write_text(
        f"processor\t: 0\nFeatures\t: {features}\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n"
    )
    cpu = "max,pauth=off," + ("sve256=on" if has_sve else "sve=off,sme=off")
    # Tests start more Pythons, and the kernel cannot start an ARM one by itself.
    launcher = system / "python"
    launcher.write_text(
        f'#!/bin/sh\nexport PYTHONHOME="{prefix}" LD_LIBRARY_PATH="{prefix}/lib"\n'
        f'exec qemu-aarch64 -L "{system}" -cpu {cpu} -0 "$0" "{prefix}/bin/python{PYTHON}" "$@"\n'
    )
    launcher.chmod(0o755)
    return [launcher]


def failures(python: list[object], source: Path, tests: list[str]) -> list[str]:
    settings = {"LAZY_CACHE_DIR": "cache", "LAZY_NUM_THREADS": "2"}
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")} | settings

    def output_of(*arguments: str, **more: str) -> str | None:
        """None if it fails. Python under Wine cannot write to a file that it inherits."""
        lines = []
        with subprocess.Popen(
            [*map(str, python), "-u", *arguments],
            cwd=source,
            env=environment | more,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                lines.append(line)
        return None if process.returncode else "".join(lines)

    (source / "text").write_text(TEXT)
    training = output_of("examples/train_gpt.py", *TRAINING.split(), LAZY_DEVICE="cpu") or ""
    loss = re.search(r"Held-out loss: (\d+\.\d+)", training)
    pytest = ["-m", "pytest", "-q", "--tb=short", "-o", "addopts=--import-mode=importlib"]
    passed = {
        "training": loss and float(loss[1]) < MOST_LOSS and "on cpu" in training,
        "tests": output_of(*pytest, *tests),
    }
    return [part for part, has_passed in passed.items() if not has_passed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PLATFORMS, default=list(PLATFORMS))
    parser.add_argument("--tests", nargs="+", default=TESTS, help="instead of the usual")
    parser.add_argument("--folder", type=Path, help="keeps the Pythons there, for the next run")
    options = parser.parse_args()
    guests = dict.fromkeys(PLATFORMS[name] for name in options.only)
    for program in ["micromamba", *("wine" if n is WINDOWS else "qemu-aarch64" for n in guests)]:
        if not shutil.which(program):
            parser.error(f"{program} is not installed")

    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        wheel, verdicts = built_wheel(folder), {}
        for guest in guests:
            install(guest, wheel, folder / guest.conda_platform)
        for name in options.only:
            print(f"\n# {name}", flush=True)
            prefix = folder / PLATFORMS[name].conda_platform
            if name == "windows":
                python = under_wine(prefix)
            else:
                python = under_qemu(prefix, has_sve=name == "arm-sve")
            verdicts[name] = failures(python, folder / "source", options.tests)
    for name, failed in verdicts.items():
        print(f"{name}: {' and '.join(failed)} FAILED" if failed else f"{name}: passed")
    return any(verdicts.values())


if __name__ == "__main__":
    raise SystemExit(main())
