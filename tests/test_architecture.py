"""The layers that docs/architecture.md lists."""

import ast
import re
from importlib.util import resolve_name

import pytest

from tests.harness import ROOT

LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
# These two are programs that talk to a daemon, as any user's would.
USERS_OF_THE_CLIENT = {"importing", "cli"}


def imported_names(source, package):
    """The full name of everything that a module imports, whether that is a module or something in one."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imports_in(folder, root):
    for file in folder.rglob("*.py"):
        package = ".".join(file.relative_to(root).parent.parts)
        yield from ((file.name, name) for name in imported_names(file.read_text(), package))


def is_forbidden(layer, name):
    package, part, *_ = f"{name}.".split(".")
    if package == "conjugated_client":
        return part != "protocol" and layer not in USERS_OF_THE_CLIENT
    return package == "conjugated" and part in LAYERS[LAYERS.index(layer) + 1 :]


def test_the_page_lists_every_folder():
    assert {file.parent.name for file in ROOT.glob("daemon/conjugated/*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_listed_before_it_and_the_protocol(layer):
    found = imports_in(ROOT / "daemon" / "conjugated" / layer, ROOT / "daemon")
    assert [(file, name) for file, name in found if is_forbidden(layer, name)] == []


@pytest.mark.parametrize(
    "statement",
    [
        "from .. import server",
        "from ..server.daemon import Daemon",
        "from conjugated import streams",
        "import conjugated.cli",
        "from conjugated_client import Client",
        "def later():\n    from ..service import engine",
    ],
)
def test_each_way_of_importing_a_later_layer_is_caught(statement):
    assert any(is_forbidden("models", name) for name in imported_names(statement, "conjugated.models"))


def test_the_client_imports_nothing_of_the_daemon():
    root = ROOT / "clients" / "python"
    assert "conjugated" not in {name.split(".")[0] for _, name in imports_in(root / "conjugated_client", root)}


def test_the_protocol_imports_nothing_else_of_the_client():
    root = ROOT / "clients" / "python"
    names = [name for _, name in imports_in(root / "conjugated_client" / "protocol", root)]
    assert [name for name in names if name.startswith("conjugated_client") and is_forbidden("models", name)] == []
