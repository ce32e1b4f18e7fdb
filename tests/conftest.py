import contextlib
import itertools
import os

import numpy as np
import pytest
from hypothesis import settings

import conjugated
from tests.cluster.harness import Cluster, NatsServers
from tests.harness import DaemonProcess

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("CONJUGATED_")]:
    del os.environ[variable]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start hundreds of interpreters.


# A test that uses one of these starts daemons, NATS servers, a browser or a program of its own, and so takes seconds.
SLOW_FIXTURES = {"daemons", "nats", "browser", "program"}
# These fuzz, inject faults or run other programs in most of their tests.
SLOW_FILES = (
    "tests/cli/test_backups.py",
    "tests/cli/test_import",
    "tests/hosts/",
    "tests/monitoring/test_changes.py",
    "tests/producers/",
    "tests/server/test_malformed.py",
    "tests/storage/test_disk.py",
    "tests/storage/test_whole_changes.py",
)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests, which are otherwise left out")
    parser.addoption("--soak", action="store_true", help="run only the tests that have a long form, in that form")


def is_slow(item):
    if item.get_closest_marker("slow") or item.nodeid.startswith(SLOW_FILES):
        return True
    is_on_a_cluster = "cluster" in getattr(getattr(item, "callspec", None), "id", "")
    return is_on_a_cluster or not SLOW_FIXTURES.isdisjoint(item.fixturenames)


def pytest_collection_modifyitems(config, items):
    """Chooses a tier. Tests that are asked for by their file or folder all run, whichever tier they are in."""
    if config.getoption("--soak"):
        chosen = [item for item in items if "soak" in item.fixturenames]
        for item in chosen:
            item.add_marker(pytest.mark.timeout(3600))
    elif config.getoption("--slow") or config.args_source != pytest.Config.ArgsSource.ARGS:
        chosen = [item for item in items if is_slow(item) == config.getoption("--slow")]
    else:
        return
    kept = set(chosen)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = chosen


@pytest.fixture
def soak(request):
    """Whether to run at full length."""
    return request.config.getoption("--soak")


@pytest.fixture
def rng():
    return np.random.default_rng(1763)


@pytest.fixture
def client():
    """Of a fresh daemon inside this process, over real sockets and SQLite."""
    with conjugated.embedded() as client:
        yield client
        assert client.status()["internal_errors"] == 0


@pytest.fixture
def embed(tmp_path):
    """Gives the block of an embedded daemon with these settings. Its data stays between blocks."""

    def block(text="", **options):
        (tmp_path / "embedded.toml").write_text(text)
        return conjugated.embedded(tmp_path / "embedded", tmp_path / "embedded.toml", **options)

    return block


@pytest.fixture
def daemons(tmp_path):
    """Makes daemon processes, not yet started, and ends them after the test."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(*arguments, **options):
            daemon = DaemonProcess(tmp_path / f"daemon{next(numbers)}", *arguments, **options)
            return stack.enter_context(contextlib.closing(daemon))

        yield make


@pytest.fixture(scope="session")
def _shared_daemon(tmp_path_factory):
    with contextlib.closing(DaemonProcess(tmp_path_factory.mktemp("shared"))) as daemon:
        yield daemon.start()


@pytest.fixture
def daemon(_shared_daemon):
    """A running daemon process without streams. Tests that stop it, or configure it, make their own."""
    yield _shared_daemon
    with _shared_daemon.client() as client:
        client.delete(pattern="*")
        assert client.status()["internal_errors"] == 0


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with contextlib.closing(NatsServers(tmp_path_factory.mktemp("nats"))) as servers:
        yield servers.start()


@pytest.fixture
def clusters(nats, tmp_path):
    """As `daemons`, but each is three of them on the module's NATS servers."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(*arguments, **options):
            cluster = Cluster(tmp_path / f"cluster{next(numbers)}", nats, *arguments, **options)
            return stack.enter_context(contextlib.closing(cluster))

        yield make


@pytest.fixture(scope="module")
def shared_cluster(nats, tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"), nats)) as cluster:
        yield cluster.start()
