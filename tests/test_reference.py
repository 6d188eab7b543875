"""The API reference is current, and all that it lists rests on few primitives."""

import runpy
from pathlib import Path

import lazy
from lazy.graph.ops import Op
from tests.optional import required

TOOL = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "write_reference.py"))


def test_the_page_is_what_the_tool_writes():
    required("torch")
    assert TOOL["PAGE"].read_text("utf-8") == TOOL["page"](), "run python tools/write_reference.py"


def test_every_array_function_says_what_it_does():
    for module in (lazy.functions, lazy.linalg, lazy.fft, lazy.random):
        functions = [getattr(module, name) for name in module.__all__]
        assert [each for each in functions if callable(each) and not each.__doc__] == []


def test_the_primitives_are_a_few_dozen():
    assert len(Op) <= 72
