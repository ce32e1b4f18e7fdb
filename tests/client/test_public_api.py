"""What `help`, mocks and type checkers see of the two clients, and the examples in their docstrings."""

import ast
import asyncio
import doctest
import inspect
import pydoc
import re
import subprocess
import sys
import typing
from unittest import mock

import pytest

import conjugated_client
from conjugated_client import AsyncClient, Client

METHODS = [name for name, _ in inspect.getmembers(Client, inspect.isfunction) if not name.startswith("_")]
SUBSCRIPTIONS = {"subscribe", "alerts"}
RESULT_TYPES = {
    "create('x', 'normal')": "bool",
    "configure('x')": "int",
    "reset('x')": "int",
    "delete('x')": "int",
    "mle('x')": "dict[str, Any]",
    "map('x')": "dict[str, Any]",
    "posterior('x')": "Posterior",
    "query('x')": "Estimate",
    "table()": "Table",
    "combine(['x', 'y'])": "Estimate",
    "log_likelihood('x', {'p': 0.5})": "float | None",
    "summary('x')": "dict[str, Any]",
    "predict('x', np.int64(1))": "Prediction",
    "probability('x', above=0.5)": "float | None",
    "evidence('x')": "float | None",
    "log_bayes_factor('x', {'alpha': 1, 'beta': 2})": "float | None",
    "sample('x', 5)": "Draws",
    "expectation('x', lambda draw: draw['p'])": "Expectation",
    "mcmc('x', {})": "Chains",
    "compare('*')": "Comparison",
    "choose('*')": "str",
    "choose('*', n=2)": "list[str]",
    "classify('*', {'word': 2})": "dict[str, float]",
    "pool('*')": "Pooled",
    "firing()": "list[Alert]",
    "history('x')": "History",
    "status()": "dict[str, Any]",
    "observe('x', [1.0, 2.0])": "None",
    "observe_many(['x'], np.ones(2), codes=[0, 0], weight=2)": "None",
    "retract('x', 'label')": "None",
    "retract_many('x', [1, 2], at=[0.0, 1.0])": "None",
    "amend('x', True, False)": "None",
    "merge('x', {})": "None",
}
ALERT_RULE = """
[[alerts]]
name = "errors"
match = "http.*.failed"
when = "P(p > 0.02) above 0.95"
"""


@pytest.fixture
def flavour():
    """These tests name the client that they are about."""
    return "blocking"


@pytest.fixture(params=[Client, AsyncClient])
def client_class(request):
    return request.param


def section(docstring, heading):
    found = re.search(rf"^{heading}:\n((?:    .*\n?)+)", docstring, re.MULTILINE)
    return found[1] if found else ""


def documented_names(docstring, heading):
    return re.findall(r"^    (\w+):", section(docstring, heading), re.MULTILINE)


@pytest.mark.parametrize("name", METHODS)
def test_a_docstring_has_each_argument_the_result_and_the_errors(client_class, name):
    method = getattr(client_class, name)
    docstring = inspect.getdoc(method)
    _, *arguments = inspect.signature(method).parameters
    hints = typing.get_type_hints(method)
    assert documented_names(docstring, "Args") == arguments
    assert set(hints) == {*arguments, "return"}
    assert typing.Any not in hints.values()
    assert bool(section(docstring, "(?:Returns|Yields)")) == (hints["return"] is not type(None))
    errors = documented_names(docstring, "Raises")
    assert errors and all(issubclass(getattr(conjugated_client, error), Exception) for error in errors)


@pytest.mark.parametrize("name", [None, *METHODS])
def test_a_docstrings_example_prints_what_it_shows(client_class, name, embed, monkeypatch, capsys):
    """doctest's own runner cannot await, so this evaluates the statements that it finds."""
    documented = getattr(client_class, name) if name else client_class
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(documented))
    assert any(f"{name or 'Client'}(" in example.source for example in examples)
    monkeypatch.setattr(sys, "displayhook", lambda value: value is None or print(repr(value)))

    async def run_examples():
        client = client_class()
        names = {name: getattr(conjugated_client, name) for name in conjugated_client.__all__} | {"client": client}
        for example in examples:
            outcome = eval(compile(example.source, "example", "single", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(outcome):
                await outcome
            assert capsys.readouterr().out == example.want, example.source
        if closing := client.close():
            await closing

    with embed(ALERT_RULE) as owner:
        monkeypatch.setenv("CONJUGATED_ENDPOINT", owner.endpoint)
        asyncio.run(run_examples())


@pytest.mark.parametrize("name", ["__init__", *METHODS])
def test_both_clients_have_the_same_signatures(name):
    blocking, awaited = getattr(Client, name), getattr(AsyncClient, name)
    assert inspect.signature(awaited).parameters == inspect.signature(blocking).parameters
    assert not inspect.iscoroutinefunction(blocking)
    assert inspect.iscoroutinefunction(awaited) == (name not in {"__init__", *SUBSCRIPTIONS})
    if name not in SUBSCRIPTIONS:
        assert inspect.signature(awaited).return_annotation == inspect.signature(blocking).return_annotation


def test_help_shows_the_true_result(client_class):
    page = pydoc.plain(pydoc.render_doc(client_class))
    assert re.search(r"query\(\s*self,\s+stream: str,[^)]*\) -> [\w.]*Estimate\b", page)
    assert "-> tuple" not in page
    assert ("async query(" in page) == (client_class is AsyncClient)


def test_a_mock_of_the_blocking_client_checks_its_arguments():
    client = mock.create_autospec(Client)("tcp://127.0.0.1:1", timeout=1)
    client.query("x", level=0.5)
    client.query.assert_called_once_with("x", 0.5)
    assert hasattr(client, "endpoint")
    with pytest.raises(TypeError):
        client.query()
    with pytest.raises(TypeError):
        client.retract_many("x", [1], wieght=2)


def test_a_mock_of_the_asyncio_client_is_awaited_and_checks_its_arguments():
    client = mock.create_autospec(AsyncClient, instance=True)
    client.mle.return_value = {"p": 0.5}
    assert asyncio.run(client.mle("x")) == {"p": 0.5}
    client.mle.assert_awaited_once_with("x")
    with pytest.raises(TypeError):
        asyncio.run(client.mle("x", level=0.5))


def test_a_type_checker_sees_both_clients_arguments_and_results(tmp_path):
    """In strict mode, an `ignore` that silences nothing is itself an error."""
    lines = [
        "from typing import Any, assert_type",
        "import numpy as np",
        "from conjugated_client import *",
        "async def main(client: Client, awaited: AsyncClient) -> None:",
        "    assert_type(next(client.subscribe()), Estimate)",
        "    assert_type(await anext(awaited.alerts()), Alert)",
    ]
    for client in ("client", "await awaited"):
        for call, result in RESULT_TYPES.items():
            lines.append(f"    {client}.{call}" if result == "None" else f"    assert_type({client}.{call}, {result})")
        lines.append(f"    {client}.query(5)  # type: ignore[arg-type]")
        lines.append(f"    {client}.query('x', levle=0.5)  # type: ignore[call-arg]")
        lines.append(f"    {client}.observe('x', None)  # type: ignore[arg-type]")
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "program.py"]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(
    "name", ["Alert", "Chains", "Comparison", "Estimate", "Expectation", "Posterior", "Prediction"]
)
def test_a_result_documents_each_of_its_fields(name):
    result_class = getattr(conjugated_client, name)
    assert documented_names(inspect.getdoc(result_class), "Attributes") == list(result_class.__struct_fields__)


def test_the_clients_import_without_docstrings():
    subprocess.run([sys.executable, "-OO", "-B", "-c", "from conjugated_client import AsyncClient"], check=True)
