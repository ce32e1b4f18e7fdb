"""Durability: the records of every change, in SQLite."""
