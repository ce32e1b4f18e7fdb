"""The Python client of the conjugated daemon."""

from .client import Client
from .errors import BadRequest, ConjugatedError, Forbidden, OverLimit, Refused, Unavailable, Uncertain, UnknownStream
from .results import Alert, Chains, Comparison, Estimate, Expectation, Pooled, Posterior, Prediction

__all__ = [
    "Alert",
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
