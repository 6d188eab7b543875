"""The page in a real JupyterLab. The suite leaves it out: it needs `pip install jupyterlab`."""

import contextlib
import json
import os
import subprocess
import sys
import time

from tests.browser import chromium

CELL = """\
import lazy
from tests.plans import trainer
with lazy.use_device("cpu"):
    plan = lazy.explain(trainer()())
plan"""
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
PATIENCE_SECONDS = 120


@contextlib.contextmanager
def jupyterlab(folder):
    """Gives the address and the token of a server on this machine, whose files are in `folder`."""
    homes = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    paths = os.pathsep.join([os.getcwd(), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | dict.fromkeys(homes, str(folder)) | {"PYTHONPATH": paths}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", *OFFLINE]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not list(folder.glob("jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            running = json.loads(next(folder.glob("jpserver-*.json")).read_text())
            yield running["url"], running["token"]
        finally:
            server.terminate()


def write_notebook(path):
    code = {"cell_type": "code", "source": CELL, "outputs": [], "execution_count": None}
    prose = {"cell_type": "markdown", "source": "More of the notebook.\n\n" * 60}
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [cell | {"metadata": {}} for cell in (code, prose)]
    versions = {"nbformat": 4, "nbformat_minor": 4}
    path.write_text(json.dumps({"cells": cells, "metadata": {"kernelspec": kernel}, **versions}))


def test_the_page_works_in_a_cell_and_lets_the_notebook_scroll(tmp_path):
    write_notebook(tmp_path / "plan.ipynb")
    with jupyterlab(tmp_path) as (address, token), chromium() as browser:
        page = browser.new_page(viewport={"width": 1300, "height": 1200})
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        page.goto(f"{address}lab/tree/plan.ipynb?token={token}")
        page.get_by_text("| Idle").wait_for()
        page.click(".jp-CodeCell .cm-content")
        page.keyboard.press("Control+Enter")
        frame = page.frame_locator(".jp-OutputArea iframe")
        assert "The peak is" in frame.locator("#summary").inner_text()
        page.screenshot(path=tmp_path / "jupyterlab.png")

        frame.locator("#graph").focus()
        page.keyboard.press("ArrowDown")
        assert frame.locator("#scene .selected").count() == 1

        frame.locator("#graph").hover()
        scrolled = "document.querySelector('.jp-WindowedPanel-outer').scrollTop"
        start, camera = page.evaluate(scrolled), frame.locator("#scene").get_attribute("transform")
        page.mouse.wheel(0, 100)
        page.wait_for_function(f"{scrolled} > {start}")
        assert frame.locator("#scene").get_attribute("transform") == camera
        page.keyboard.down("Control")
        page.mouse.wheel(0, -100)
        frame.locator(f"#scene:not([transform='{camera}'])").wait_for()
