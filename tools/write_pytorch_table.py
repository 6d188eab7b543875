"""Writes the tables of spellings in docs/pytorch.md from those that the errors quote."""

from __future__ import annotations

import re
from pathlib import Path

from lazy.tensor.spellings import DIFFERENT, FUNCTIONS, TOPICS

PAGE = Path(__file__).parent.parent / "docs" / "pytorch.md"


def tables() -> dict[str, str]:
    """Each table by its header."""
    different = (f"| `{theirs}` | {meaning} | `{ours}` |" for theirs, meaning, ours in DIFFERENT)
    absent = []
    for topic, rows in TOPICS.items():
        absent += [f"| **{topic}** | |", *(f"| `{theirs}` | `{ours}` |" for theirs, ours in rows)]
    first, *others = FUNCTIONS
    alike = ", ".join(f"`{name}`" for name in others)
    absent += ["| **Functions** | |", f"| `x.{first}()`, and {alike} | `lazy.{first}(x)` |"]
    return {
        "| PyTorch | Here, as in NumPy | Write |\n|---|---|---|\n": "\n".join(different),
        "| PyTorch | Write |\n|---|---|\n": "\n".join(absent),
    }


def page() -> str:
    text = PAGE.read_text("utf-8")
    for header, rows in tables().items():
        before, after = text.split(header)
        text = before + header + rows + "\n" + re.sub(r"\A(\|.*\n)*", "", after)
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
