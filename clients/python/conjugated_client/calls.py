"""Readers for the results of requests, which `Client.perform` takes."""

from collections.abc import Callable
from typing import Any

import msgspec


def giving(result_type: Any) -> Callable[[Any], Any]:
    """Make a function that decodes a request's result, and checks that it is a `result_type`."""
    return msgspec.msgpack.Decoder(result_type).decode
