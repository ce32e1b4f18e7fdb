"""The handlers, by topic. Importing this package fills the table of operations."""

from . import daemon, estimating, managing, observing, transferring

__all__ = ["daemon", "estimating", "managing", "observing", "transferring"]
