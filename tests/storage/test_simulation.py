import pytest

from conjugated.service.local import LocalService
from conjugated.storage import state
from conjugated.storage.producers import Producers
from tests.storage.simulation import Simulation


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(state, "SMALLEST_JOURNAL_BYTES", 0)
    monkeypatch.setattr(state, "JOURNAL_RATIO", 1)


def simulate(schedules):
    for seed in range(schedules):
        try:
            Simulation(seed).run()
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise


def test_every_schedule_agrees_with_the_plain_list(soak):
    simulate(10_000 if soak else 300)


def test_it_notices_broken_deduplication(monkeypatch):
    monkeypatch.setattr(Producers, "first_answer", lambda *_: None)
    with pytest.raises(AssertionError, match="doubled"):
        simulate(100)


def test_it_notices_an_acknowledgement_before_the_sync(monkeypatch):
    begin_commit = LocalService.begin_commit

    def hasty(service, now):
        commit = begin_commit(service, now)
        service._release()
        return commit

    monkeypatch.setattr(LocalService, "begin_commit", hasty)
    with pytest.raises(AssertionError, match=r"lost|differs|Uncertain"):
        simulate(100)
