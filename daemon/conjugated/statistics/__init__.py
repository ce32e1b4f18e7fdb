"""Sufficient statistics: the few numbers that a stream keeps in place of its data."""
