"""The state: named streams, their settings, and their statistics in column tables."""
