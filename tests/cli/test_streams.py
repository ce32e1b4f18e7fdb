import json

import pytest

from tests.harness import conjugated


@pytest.fixture
def run(daemon):
    return lambda *arguments: conjugated(*arguments, "--endpoint", daemon.endpoint)


def test_observe_then_query_as_json_and_as_a_table(run):
    assert run("observe", "x", "-1", "2.5", "4.5").returncode == 0
    assert json.loads(run("query", "x", "--json").stdout)["mle"]["mean"] == 2
    lines = run("query", "x").stdout.splitlines()
    assert lines[0] == "x: normal, count 3, weight 3"
    assert lines[3].split()[:2] == ["mean", "2"]


def test_list_shows_each_model_and_keeps_names_from_steering_the_terminal(run):
    run("observe", "paid", "true", "FALSE")
    run("observe", "\x1b[2Jcolour", "red", "007")
    assert [line.split() for line in run("list").stdout.splitlines()[1:]] == [
        ["\\x1b[2Jcolour", "categorical", "2", "007=0.5,", "red=0.5"],
        ["paid", "bernoulli", "2", "p=0.5"],
    ]
    assert json.loads(run("list", "p*", "--json").stdout) == [
        {"stream": "paid", "model": "bernoulli", "count": 2, "mle.p": 0.5}
    ]


def test_mistakes_get_a_message_and_an_exit_code(run, daemons):
    outcomes = [
        (run("observe", "x", "1", "nan"), 1, "finite numbers"),
        (run("observe", "x", "1", "--wieght", "2"), 2, "--wieght"),
        (conjugated("list", "--endpoint", daemons().endpoint, "--timeout", "0.2"), 3, "did not answer"),
        (run("query", "nothing"), 4, "no stream 'nothing'"),
    ]
    for outcome, code, cause in outcomes:
        assert outcome.returncode == code
        assert cause in outcome.stderr
        assert "Traceback" not in outcome.stderr
