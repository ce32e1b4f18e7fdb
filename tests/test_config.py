import pytest

from conjugated.config import SettingsError, load
from conjugated_client import Refused
from tests.harness import ROOT

RULES = """
[[streams]]
match = "http.*.failed"
model = "bernoulli"
prior = { alpha = 1, beta = 99 }

[[streams]]
match = "http.*"
model = "lognormal"
"""


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    (file := tmp_path / "settings.toml").write_text('port = 1000\nsync = "os"\ndata = "here"\n[limits]\nlabels = 5')
    variables = {"CONJUGATED_PORT": "2000", "CONJUGATED_LIMITS_LABELS": "6"}
    assert load(file, {}, {}).port == 1000
    assert load(file, variables, {"port": None}).port == 2000
    config = load(file, variables, {"port": 3000})
    assert (config.port, config.sync, config.limits.labels, config.data) == (3000, "os", 6, str(tmp_path / "here"))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("prot = 7410", "prot"),
        ('port = "high"', "port"),
        ('sync = "never"', "sync"),
        ("[limits]\nstreams = 0", "limits.streams"),
        ('[endpoints]\npush = "udp://x:1"', "endpoints.push"),
        ('[[streams]]\nmatch = "a"\nmodel = "bernoulli"\nprior = { alpha = 1 }', r"streams\[0\].*beta"),
        ('[[streams]]\nmatch = "a"\nhalflife = 3', "halflife"),
        ('[[alerts]]\nname = "a"\nmatch = "a"\nwhen = "p > 2"', r"alerts\[0\].*when must be like"),
        ('[http]\ntoken = "short"', "http.token"),
        ("port = ", "line 1|end of document"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, text, key):
    (file := tmp_path / "settings.toml").write_text(text)
    with pytest.raises(SettingsError, match=key):
        load(file, {}, {})


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (file := tmp_path / "settings.toml").write_text(RULES, "utf-8-sig", newline="\r\n")
    assert [rule.model for rule in load(file, {}, {}).streams] == ["bernoulli", "lognormal"]


def test_the_example_file_states_the_defaults():
    example, defaults = load(ROOT / "config" / "conjugated.toml", {}, {}), load(None, {}, {})
    assert example.streams and example.alerts and example.changes
    example.streams, example.alerts, example.changes = [], [], []
    assert example == defaults


def test_the_first_matching_rule_makes_the_stream(embed):
    with embed(RULES) as client:
        client.observe_many(["http.a.failed", "http.a.time", "other"], [1, 1, 1])
        assert client.table("*", ["model"])["model"] == ["bernoulli", "lognormal", "normal"]
        assert client.posterior("http.a.failed").params == {"alpha": 2, "beta": 99}


def test_without_auto_create_only_rules_and_create_make_streams(embed):
    with embed("auto_create = false\n" + RULES) as client:
        client.create("made", "normal")
        client.observe_many(["http.x", "made", "typo"], [1, 1, 1])
        with pytest.raises(Refused, match=r"'typo'.*auto_create"):
            client.flush()
        assert client.table()["stream"] == ["http.x", "made"]


def test_an_edited_rule_changes_no_stream_and_is_logged(embed, caplog):
    with embed(RULES) as client:
        client.observe("http.a.failed", 1)
    assert "streams_differ_from_rule" not in caplog.text
    with embed(RULES.replace("99", "9")) as client:
        assert client.posterior("http.a.failed").params == {"alpha": 2, "beta": 99}
    assert "streams_differ_from_rule" in caplog.text
