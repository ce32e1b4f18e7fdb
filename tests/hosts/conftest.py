import pytest

from tests.harness import counts
from tests.hosts.programs import run


@pytest.fixture
def program(daemon, tmp_path):
    """Runs a program against the daemon. Gives the words that it printed; it must print no error."""

    def run_cleanly(source, *arguments, **options):
        output, errors = run(tmp_path, source, daemon.endpoint, *arguments, **options)
        assert errors == ""
        return output.split()

    return run_cleanly


@pytest.fixture
def counted(daemon):
    """Gives each stream's count, as another client sees it."""
    with daemon.client() as client:
        yield lambda: counts(client)
