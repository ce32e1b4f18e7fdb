"""The layers that docs/architecture.md lists."""

import ast
import re
from importlib.util import resolve_name

from tests.harness import ROOT

LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)


def imported_by(file, root):
    package = ".".join(file.relative_to(root).parent.parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_page_lists_every_folder():
    assert {file.parent.name for file in ROOT.glob("daemon/conjugated/*/__init__.py")} == set(LAYERS)


def test_a_layer_imports_only_those_listed_before_it():
    backwards = [
        (file.name, module)
        for position, layer in enumerate(LAYERS)
        for file in (ROOT / "daemon" / "conjugated" / layer).rglob("*.py")
        for module in imported_by(file, ROOT / "daemon")
        if module.startswith(tuple(f"conjugated.{later}" for later in LAYERS[position + 1 :]))
    ]
    assert backwards == []


def test_the_client_imports_nothing_of_the_daemon():
    root = ROOT / "clients" / "python"
    assert "conjugated" not in {name.split(".")[0] for file in root.rglob("*.py") for name in imported_by(file, root)}
