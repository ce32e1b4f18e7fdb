"""Structured logs: one JSON object a line, with a stable `event` name."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

logger = logging.getLogger("conjugated")
THROTTLE_SECONDS = 10.0


def log(level: int, event: str, **fields: Any) -> None:
    logger.log(level, "%s %s", event, fields, exc_info=fields.pop("exc_info", None))


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        ours = record.name == logger.name and isinstance(record.args, tuple)
        event, fields = record.args if ours else (record.name, {"message": record.getMessage()})  # type: ignore[misc]
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "event": event, **fields}  # type: ignore[dict-item]
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.getLogger().addHandler(handler)
    logger.setLevel(logging.INFO)


class Tally:
    """Counts something that outsiders can cause, and logs it at a bounded rate."""

    def __init__(self, event: str, level: int = logging.WARNING) -> None:
        self.total = 0
        self._event, self._level = event, level
        self._next_log = -float("inf")

    def add(self, count: int, now: float, **example: Any) -> None:
        self.total += count
        if not self._next_log - THROTTLE_SECONDS <= now < self._next_log:
            self._next_log = now + THROTTLE_SECONDS
            log(self._level, self._event, total=self.total, **example)
