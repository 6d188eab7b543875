"""Starts the system's Chromium."""

import contextlib
import shutil

from tests.optional import missing, required

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
]


@contextlib.contextmanager
def chromium():
    playwright = required("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)
