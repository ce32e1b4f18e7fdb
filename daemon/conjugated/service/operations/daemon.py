"""Operations on the daemon as a whole."""

from importlib.metadata import version
from typing import Any

from conjugated_client.protocol import messages

from ...budget import MEGABYTE, process_bytes
from ...logs import Tally
from ..engine import Engine, Right, operation

VERSION = version("conjugated")


@operation(Right.READ)
def status(engine: Engine, request: messages.Status, now: float) -> dict[str, Any]:
    """The daemon's health, and its counters since it started."""
    counters = {
        name: count.total if isinstance(count, Tally) else count for name, count in vars(engine.counters).items()
    }
    _, resident_bytes = process_bytes()
    return {
        "healthy": engine.storage_failure is None,
        "storage_failure": engine.storage_failure,
        "version": VERSION,
        "protocol": messages.PROTOCOL_VERSION,
        "uptime_seconds": now - engine.started,
        "sync": engine.config.sync,
        "streams": engine.streams.count,
        "producers": len(engine.state.producers),
        "alerts_firing": len(engine.state.alerts.firing),
        "alert_events": engine.state.alerts.last_number,
        "memory_bytes": resident_bytes,
        "memory_limit_bytes": engine.budget.megabytes * MEGABYTE,
        "stream_bytes": engine.streams.live_bytes,
        "stream_limit_bytes": engine.budget.stream_bytes,
        **counters,
        **engine.about(),
    }
