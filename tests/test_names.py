import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ["lazy", "scheduler", "fusion", "devices"]


def test_no_class_name_is_used_twice():
    # Resolved, because `lazy/` links to the other folders.
    paths = {path.resolve() for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}
    homes = defaultdict(list)
    for path in sorted(paths):
        for statement in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(statement, ast.ClassDef):
                homes[statement.name].append(str(path.relative_to(ROOT.resolve())))
    assert "Tensor" in homes
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
