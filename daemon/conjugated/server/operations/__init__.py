"""The handlers, by topic. Importing this package fills the table of operations."""

from . import correcting, daemon, deciding, estimating, managing, monitoring, observing, transferring

__all__ = ["correcting", "daemon", "deciding", "estimating", "managing", "monitoring", "observing", "transferring"]
