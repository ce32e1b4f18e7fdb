import tracemalloc

import numpy as np
import pytest
from pytest import approx

from conjugated.monitoring.history import History, chart
from conjugated.streams.batch import read_batch
from conjugated.streams.ingest import ingest
from conjugated.streams.journaling import forget_changes
from conjugated.streams.rules import Policy
from conjugated.streams.store import Streams
from conjugated_client.protocol.messages import ObserveMany

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def observe(streams, names, values, now):
    ingest(streams, Policy(), *read_batch(ObserveMany(names, values), now), now)


def test_a_chart_has_its_past_when_it_is_first_opened():
    streams, history = Streams(), History(1 << 20)
    for second in range(1000):
        observe(streams, ["x", "label"], [float(second), "ab"[second > 0]], float(second))
        history.record(streams, float(second))
    line = chart(history.look_at(streams, "x", 999.0), None, 0.95)
    assert (line["time"][0], line["time"][-1], len(line["time"]) <= 180) == (0, 999, True)
    assert line["mle"] == approx(np.array(line["time"]) / 2)
    line = chart(history.look_at(streams, "label", 999.0), "a", 0.95)
    assert line["mle"] == approx(1 / (np.array(line["time"]) + 1))


def test_it_stays_within_its_budget_and_makes_room_for_what_is_looked_at():
    streams, history, names = Streams(), History(1 << 20), [f"s{number}" for number in range(1000)]
    observe(streams, names, np.ones(1000), 0.0)
    tracemalloc.start()
    for second in range(400):
        observe(streams, names, np.ones(1000), float(second))
        history.record(streams, float(second))
        forget_changes(streams)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 1 << 19 < held < 1 << 20
    assert len(history.look_at(streams, "s999", 400.0).times) == 1
    observe(streams, names, np.ones(1000), 401.0)
    history.record(streams, 401.0)
    assert len(history.look_at(streams, "s999", 401.0).times) == 2
