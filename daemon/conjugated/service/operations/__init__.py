"""The handlers, by topic. Importing this package fills the table of operations.

A handler takes the engine, its request and the time, and runs on the daemon's thread.

- A read gives its result. If that takes long, it copies the streams that it needs and gives a `Later`.
- A change checks all that it can before its first edit, since a refusal after an edit costs a recovery.

A handler's docstring is one line for users: it goes into docs/operations.md and the OpenAPI description. Notes on
how a handler works are therefore comments.
"""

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
