"""Watching streams: alerts, changes, and a short history."""
