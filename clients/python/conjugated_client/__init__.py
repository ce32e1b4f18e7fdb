"""The Python client of the conjugated daemon."""

from .client import Client
from .errors import BadRequest, ConjugatedError, Forbidden, OverLimit, Refused, Unavailable, Uncertain, UnknownStream
from .results import Estimate, Posterior

__all__ = [
    "BadRequest",
    "Client",
    "ConjugatedError",
    "Estimate",
    "Forbidden",
    "OverLimit",
    "Posterior",
    "Refused",
    "Unavailable",
    "Uncertain",
    "UnknownStream",
]
