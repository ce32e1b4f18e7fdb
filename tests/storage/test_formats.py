import shutil

import numpy as np
import pytest

import conjugated
from conjugated.storage.journal import FORMAT_VERSION
from tests import harness
from tests.cluster import stored
from tests.harness import counts
from tests.models.test_laws import flat
from tests.storage.every_kind import FIXTURES, NOW, churn, feed

EACH_FORMAT = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def assert_alike(opened, fresh):
    assert counts(opened) == counts(fresh)
    for name in counts(fresh).keys() - {"empty"}:
        old, new = (each.query(name, at=NOW) for each in (opened, fresh))
        assert old.count == new.count
        np.testing.assert_allclose(flat(old.posterior.params), flat(new.posterior.params), rtol=1e-12, err_msg=name)
    assert opened.query("categorical.all").mle['é"\\\n'] == 0.1


def assert_goes_on_alike(opened, fresh):
    """After `feed` and `churn`. A new stream shows that the remembered patterns came along."""
    feed(fresh)
    churn(fresh)
    assert_alike(opened, fresh)
    for client in (opened, fresh):
        client.observe_many(["moving.number", "moving.new", "moving.new"], [4.0, 1.0, 2.0], at=[NOW, NOW - 100, NOW])
    assert_alike(opened, fresh)


@EACH_FORMAT
def test_a_folder_of_each_format_opens_whole(client, tmp_path, version):
    feed(client)
    with conjugated.embedded(shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "data")) as opened:
        assert_alike(opened, client)


@EACH_FORMAT
def test_a_folder_whose_windows_have_moved_opens_and_goes_on(client, tmp_path, version):
    folder = shutil.copytree(FIXTURES / f"format-{version}-churned", tmp_path / "data")
    with conjugated.embedded(folder) as opened:
        assert_goes_on_alike(opened, client)
    with conjugated.embedded(folder) as reopened:
        assert_alike(reopened, client)


@pytest.mark.parametrize(("command", "name"), [("restore", "format-1.backup"), ("load", "format-1.jsonl")])
def test_the_first_releases_backup_and_portable_file_are_taken_in(client, daemons, command, name):
    daemon = daemons().start()
    assert harness.conjugated(command, FIXTURES / name, "--endpoint", daemon.endpoint).returncode == 0
    with daemon.client() as opened:
        assert_goes_on_alike(opened, client)


@EACH_FORMAT
def test_a_clusters_logs_and_snapshots_of_each_format_open_whole(client, nats, clusters, version):
    cluster = clusters(partitions=stored.PARTITIONS, name=stored.put_back(nats, version))
    with cluster.start().client() as opened:
        assert_goes_on_alike(opened, client)
