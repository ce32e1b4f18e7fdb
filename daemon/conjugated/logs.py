"""Structured logs: one JSON object a line, with a stable `event` name.

Events go through the standard `logging` module, with their name and fields as the record's arguments. A program that
embeds the daemon sees them as plain text in its own log, and `JsonLines` writes them as JSON.
"""

import json
import logging
from datetime import UTC, datetime
from typing import Any

logger = logging.getLogger("conjugated")
THROTTLE_SECONDS = 10.0  # A `Tally` logs at most once in this time.


def log(level: int, event: str, **fields: Any) -> None:
    """Logs an event with its fields. The field `exc_info` takes an exception, whose traceback is then logged."""
    exception = fields.pop("exc_info", None)
    logger.log(level, "%s %s", event, fields, exc_info=exception)


class JsonLines(logging.Formatter):
    """Writes a record as one line of JSON. A record from another library takes its logger's name as the event."""

    def format(self, record: logging.LogRecord) -> str:
        event: Any
        fields: Any
        if record.name == logger.name and isinstance(record.args, tuple):
            event, fields = record.args
        else:
            event = record.name
            fields = {"message": record.getMessage()}
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "event": event, **fields}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def log_to_stderr() -> None:
    """Sends the whole process's logs to standard error, as JSON lines."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.getLogger().addHandler(handler)
    logger.setLevel(logging.INFO)


class Tally:
    """Counts something that outsiders can cause, and logs it at a bounded rate."""

    def __init__(self, event: str, level: int = logging.WARNING) -> None:
        self.total = 0
        self._event = event
        self._level = level
        self._next_log = -float("inf")

    def add(self, count: int, now: float, **example: Any) -> None:
        """Adds to the total. Unless it has logged lately, it logs the total with the fields of this `example`."""
        self.total += count
        # The lower bound keeps a clock that was set back from silencing the log.
        has_logged_lately = self._next_log - THROTTLE_SECONDS <= now < self._next_log
        if not has_logged_lately:
            self._next_log = now + THROTTLE_SECONDS
            log(self._level, self._event, total=self.total, **example)
