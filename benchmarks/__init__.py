"""Runs the product and its peers side by side on loopback. See docs/benchmarks.md."""
