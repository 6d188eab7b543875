"""`python -m lazy devices`, `check [DEVICE]` and `explain SCRIPT`."""

from __future__ import annotations

import argparse
from pathlib import Path

from lazy.cli import check
from lazy.cli.explain import explain_script
from lazy.devices import registry
from lazy.devices.contract import DeviceError
from lazy.scheduler.placement import calibration
from lazy.viz.explanation import format_of


def list_devices() -> None:
    for name, found in registry.survey().items():
        if isinstance(found, str):
            print(f"{name:8} {found}")
        else:
            caveat = " (software: used only when pinned)" if found.is_software else ""
            print(f"{name:8} {found.description}{caveat}")


def _check_paths(script: Path, output: Path) -> None:
    """Before the script runs, which may take long."""
    if not script.is_file():
        raise ValueError(f"there is no script at {script}")
    if output.is_dir() or not output.parent.is_dir():
        raise ValueError(f"cannot write {output}: it must be a file in a folder that exists")
    format_of(output)


def main() -> int | str:
    parser = argparse.ArgumentParser(prog="python -m lazy")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("devices", help="list the devices, and say why any is unavailable")
    checker = commands.add_parser("check", help="compare devices with NumPy, and time them")
    checker.add_argument("device", nargs="?", help="else every device, which also recalibrates")
    explainer = commands.add_parser("explain", help="run a script, and save its largest plan")
    explainer.add_argument(
        "-o", "--output", type=Path, default="plan.html", help="plan.html, unless given"
    )
    explainer.add_argument("script", type=Path)
    explainer.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    options = parser.parse_args()

    if options.command == "explain":
        try:
            _check_paths(options.script, options.output)
        except (ValueError, ImportError) as error:
            explainer.error(str(error))
        return explain_script(options.script, options.arguments, options.output)
    if options.command == "devices":
        list_devices()
        return 0
    if options.device is None:
        names = [name for name, found in registry.survey().items() if not isinstance(found, str)]
    else:
        try:
            names = [registry.canonical(options.device)]
            registry.device_named(names[0])
        except (ValueError, DeviceError) as error:
            parser.error(str(error))
    passed = [check.report(name) for name in names]
    if options.device is None:
        calibration.measure()
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())
