"""The Python client of the conjugated daemon.

Start with `Client`, or with `AsyncClient` under asyncio. `help(Client)` describes each method, with an example.
"""

from typing import TYPE_CHECKING, Any

from .client import Client
from .protocol.errors import (
    BadRequest,
    ConjugatedError,
    Forbidden,
    OverLimit,
    Refused,
    Unavailable,
    Uncertain,
    UnknownStream,
)
from .protocol.updates import Alert
from .results import Chains, Comparison, Draws, Estimate, Expectation, History, Pooled, Posterior, Prediction, Table

if TYPE_CHECKING:
    from .async_client import AsyncClient

__all__ = [
    "Alert",
    "AsyncClient",
    "BadRequest",
    "Chains",
    "Client",
    "Comparison",
    "ConjugatedError",
    "Draws",
    "Estimate",
    "Expectation",
    "Forbidden",
    "History",
    "OverLimit",
    "Pooled",
    "Posterior",
    "Prediction",
    "Refused",
    "Table",
    "Unavailable",
    "Uncertain",
    "UnknownStream",
]


def __getattr__(name: str) -> Any:
    if name != "AsyncClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .async_client import AsyncClient  # asyncio would double the time that importing takes.

    return AsyncClient


def __dir__() -> list[str]:
    """List `AsyncClient` before it is imported, for `help` and for completion."""
    return sorted({*globals(), *__all__})
