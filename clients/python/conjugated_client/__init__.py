"""The Python client of the conjugated daemon."""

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
from .results import Chains, Comparison, Estimate, Expectation, Pooled, Posterior, Prediction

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
    "Estimate",
    "Expectation",
    "Forbidden",
    "OverLimit",
    "Pooled",
    "Posterior",
    "Prediction",
    "Refused",
    "Unavailable",
    "Uncertain",
    "UnknownStream",
]


def __getattr__(name: str) -> Any:
    if name != "AsyncClient":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .async_client import AsyncClient  # asyncio would double the time that importing takes.

    return AsyncClient
