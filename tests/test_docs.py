"""The Python in the README and the docs runs as written."""

import re

import pytest

from tests.optional import required
from tests.processes import ROOT

SNIPPETS = {
    f"{page.name} {number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet_runs(name):
    if "import torch" in SNIPPETS[name]:
        required("torch")
    exec(compile(SNIPPETS[name], name, "exec"), {"__name__": "snippet"})


def test_the_architecture_page_shows_the_real_kernel(capsys):
    exec(SNIPPETS["architecture.md 0"], {"__name__": "snippet"})
    printed = capsys.readouterr().out.replace("  | ", "")
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    assert re.search(r"```text\n(.*?)```", page, re.S)[1] in printed
