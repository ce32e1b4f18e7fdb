"""The same operations as JSON, with the dashboard and the metrics."""
