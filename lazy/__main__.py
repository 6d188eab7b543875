"""`python -m lazy devices` and `python -m lazy check [DEVICE]`."""

from __future__ import annotations

import argparse

from lazy.cli import check
from lazy.devices import registry
from lazy.devices.contract import DeviceError
from lazy.scheduler.placement import calibration


def list_devices() -> None:
    for name, found in registry.survey().items():
        if isinstance(found, str):
            print(f"{name:8} {found}")
        else:
            caveat = " (software: used only when pinned)" if found.is_software else ""
            print(f"{name:8} {found.description}{caveat}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m lazy")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("devices", help="list the devices, and say why any is unavailable")
    checker = commands.add_parser("check", help="compare devices with NumPy, and time them")
    checker.add_argument("device", nargs="?", help="else every device, which also recalibrates")
    options = parser.parse_args()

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
