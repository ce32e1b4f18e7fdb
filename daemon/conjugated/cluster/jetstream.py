"""A JetStream stream, through the few calls that proved safe.

Nothing here purges: after a restart, NATS 2.9 replays a purge as one of all that the stream held at the time.
Nothing uses a consumer, which NATS may place on a server that is down.
"""

import base64
import contextlib
import json
from typing import Any

from nats.js import errors

from .bus import Bus

REQUEST_SECONDS = 2.0


class Stream:
    def __init__(self, bus: Bus, name: str) -> None:
        self.bus, self.name = bus, name
        self.api: Any = bus.connection.jetstream(timeout=REQUEST_SECONDS)

    async def _request(self, action: str, **fields: Any) -> Any:
        subject = f"$JS.API.STREAM.MSG.{action}.{self.name}"
        reply = json.loads(
            (await self.bus.connection.request(subject, json.dumps(fields).encode(), REQUEST_SECONDS)).data
        )
        if "error" in reply:
            errors.APIError.from_error(reply["error"])
        return reply

    async def message(self, **wanted: Any) -> tuple[int, bytes] | None:
        """Its position and content, from the stream's leader."""
        try:
            found = (await self._request("GET", **wanted))["message"]
        except errors.NotFoundError:
            return None
        return found["seq"], base64.b64decode(found.get("data", ""))

    async def remove(self, position: int) -> None:
        with contextlib.suppress(errors.BadRequestError, errors.ServerError, errors.NotFoundError):  # Gone already.
            await self._request("DELETE", seq=position, no_erase=True)
