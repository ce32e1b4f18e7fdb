"""Reading and deleting single messages of a JetStream stream, which is all that logs and snapshots rely on.

A JetStream stream is a stored sequence of messages, and has nothing to do with this project's streams of observations.
Two of JetStream's usual tools are avoided on purpose:

- Purging. When NATS 2.9 replays a purge after a restart, it removes all that the stream held at the time, including
  the messages that the purge was meant to keep.
- Consumers. NATS may place a consumer on a server that is down.
"""

import base64
import contextlib
import json
from typing import Any, NamedTuple

from nats.js import errors

from .bus import Bus

# A request to a server that has just failed gets no reply. This is how soon the caller finds out, and can try again.
REQUEST_SECONDS = 2.0


class StoredMessage(NamedTuple):
    """A message and its sequence number, which JetStream counts from 1 in each stream."""

    sequence: int
    content: bytes


class JetStream:
    """One JetStream stream. `api` is the interface of nats-py, for publishing and for creating streams."""

    def __init__(self, bus: Bus, name: str) -> None:
        self._bus = bus
        self.name = name
        self.api: Any = bus.connection.jetstream(timeout=REQUEST_SECONDS)

    async def get(self, **selector: Any) -> StoredMessage | None:
        """Fetch a message from the stream's leader, or return None if there is no such message.

        The selector is JetStream's own: `seq`, `last_by_subj`, or `next_by_subj` with the `seq` to search from.
        """
        try:
            reply = await self._request("GET", **selector)
        except errors.NotFoundError:
            return None
        message = reply["message"]
        return StoredMessage(message["seq"], base64.b64decode(message.get("data", "")))

    async def delete(self, sequence: int) -> None:
        """Delete a message, unless it is gone already."""
        # JetStream reports a message that is gone with any of these errors.
        with contextlib.suppress(errors.BadRequestError, errors.ServerError, errors.NotFoundError):
            # Without `no_erase`, the server would also overwrite the message on disk.
            await self._request("DELETE", seq=sequence, no_erase=True)

    async def _request(self, action: str, **fields: Any) -> Any:
        subject = f"$JS.API.STREAM.MSG.{action}.{self.name}"
        response = await self._bus.connection.request(subject, json.dumps(fields).encode(), REQUEST_SECONDS)
        reply = json.loads(response.data)
        if "error" in reply:
            errors.APIError.from_error(reply["error"])  # This raises the matching subclass.
        return reply
