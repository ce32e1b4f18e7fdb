"""The Python client of the conjugated daemon."""

from typing import TYPE_CHECKING, Any

from .client import Client
from .errors import BadRequest, ConjugatedError, Forbidden, OverLimit, Refused, Unavailable, Uncertain, UnknownStream
from .results import Alert, Chains, Comparison, Estimate, Expectation, Pooled, Posterior, Prediction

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
