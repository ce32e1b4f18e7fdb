"""The handlers, by topic. Importing this package fills the table of operations."""

from ..engine import OPERATIONS
from . import correcting, daemon, deciding, estimating, importing, managing, monitoring, observing, transferring

__all__ = [
    "OPERATIONS",
    "correcting",
    "daemon",
    "deciding",
    "estimating",
    "importing",
    "managing",
    "monitoring",
    "observing",
    "transferring",
]
