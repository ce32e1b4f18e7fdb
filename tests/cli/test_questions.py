import json
import logging

import pytest
from click.testing import CliRunner
from pytest import approx
from scipy import special, stats

from conjugated.cli import main


@pytest.fixture
def run(daemon, monkeypatch):
    monkeypatch.setattr(logging.getLogger("conjugated_client"), "disabled", False)  # `observe` switches it off.

    def run(*arguments):
        outcome = CliRunner().invoke(main, [*arguments, "--endpoint", daemon.endpoint], catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
        return outcome.stdout

    for name, successes in (("a", "10"), ("b", "30"), ("c", "55")):
        run("observe", name, successes, "--trials", "100")
    return run


def test_commands_that_print_one_number(run):
    assert float(run("probability", "a", "--above", "0.2")) == approx(stats.beta.sf(0.2, 11, 91))
    assert float(run("evidence", "a")) == approx(special.betaln(11, 91))
    priors = ["--prior", '{"alpha": 1, "beta": 2}', "--against", '{"alpha": 1, "beta": 1}']
    assert float(run("evidence", "a", *priors)) == approx(special.betaln(11, 92) - special.betaln(11, 91) + 0.69314718)


@pytest.mark.parametrize(
    ("arguments", "check", "shown"),
    [
        (["predict", "a", "true"], lambda x: x["mean"] == approx(11 / 102), "tail probability"),
        (["sample", "a", "3"], lambda x: len(x["p"]) == 3, "0."),
        (["compare", "a", "b", "--best", "min"], lambda x: x["p_best"]["a"] > 0.999, "baseline"),
        (["choose", "*", "--seed", "1"], lambda x: x == ["c"], "c"),
        (["classify", "12", "*", "--trials", "100"], lambda x: x["a"] > 0.9, "probability"),
        (["pool", "*"], lambda x: 0.1 < x["mean"]["a"] < 0.13, "prior: alpha="),
        (["mcmc", "a", '{"p": {"family": "uniform", "low": 0.2, "high": 1}}'], lambda x: x["mean"]["p"] > 0.2, "R-hat"),
        (["query", "*", "--combine"], lambda x: x["count"] == 300, "count 300"),
    ],
    ids=lambda item: item[0] if isinstance(item, list) else "",
)
def test_each_question_as_json_and_as_text(run, arguments, check, shown):
    assert check(json.loads(run(*arguments, "--json")))
    assert shown in run(*arguments)


def test_a_regression_from_the_command_line(run):
    run("create", "price", "linear", "--feature", "size", "--half-life", "1w")
    run("configure", "price", "--min", "0")
    for size, price in ((1, "3"), (2, "5.1"), (3, "6.9"), (4, "9")):
        run("observe", "price", price, "--features", json.dumps({"size": size}))
    assert json.loads(run("predict", "price", "--features", "[2.5]", "--json"))["mean"] == approx(6, rel=1e-5)
