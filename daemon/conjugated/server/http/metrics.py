"""The daemon's health and its streams' estimates, for Prometheus.

Nothing is kept between scrapes. Each one asks the daemon for `status`, `alerts` and `overview`, and the tables here
say which fields of those results become metrics, with their help texts.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

_GAUGES = {
    "healthy": "1 while the daemon can store data.",
    "uptime_seconds": "Since the daemon started.",
    "streams": "Streams held.",
    "producers": "Producers remembered.",
    "disk_bytes": "Size of the data folder.",
    "memory_bytes": "Resident memory of the process.",
    "memory_limit_bytes": "The limit on that memory, limits.megabytes.",
    "stream_bytes": "Memory that the streams need.",
    "stream_limit_bytes": "The streams' share of the memory. New ones are refused from 90% of it on.",
    "alerts_firing": "Alerts that are firing.",
}
_COUNTERS = {
    "observations": "Observations applied.",
    "refused": "Observations refused.",
    "repeats": "Requests that came again, and were not applied again.",
    "late": "Observations that were too old for their window when they came.",
    "recoveries": "Times that the state was read back from the journal after a fault.",
    "commits": "Commits written.",
    "snapshots": "Snapshots written.",
    "malformed": "Malformed requests.",
    "pushes_dropped": "Pushes that were malformed or not allowed.",
    "pushes_refused": "Pushes whose value was refused.",
    "producers_forgotten": "Producers forgotten to stay within the limit.",
    "commit_failures": "Commits that failed.",
    "internal_errors": "Faults in the daemon.",
    "alert_events": "Alerts fired and cleared, and changes noticed, since the data folder was made.",
}
_ESTIMATES = {
    "mle": "Maximum-likelihood estimate.",
    "map": "Posterior mode.",
    "mean": "Posterior mean.",
    "low": "Lower end of the credible interval.",
    "high": "Upper end of the credible interval.",
}


class Readings(NamedTuple):
    """A collector, over the results of three operations."""

    status: dict[str, Any]
    alerts: dict[str, Any]
    overview: dict[str, Any]

    def collect(self) -> Iterator[Metric]:
        """All metrics. This is the method that prometheus_client calls."""
        yield from self._of_daemon()
        yield self._of_alerts()
        yield self._of_streams("count", "conjugated_stream_observations", "Observations held.")
        yield self._of_streams("weight", "conjugated_stream_weight", "Their weight.")
        for key, text in _ESTIMATES.items():
            yield self._of_parameters(key, text)

    def _of_daemon(self) -> Iterator[Metric]:
        for name, text in _GAUGES.items():
            yield GaugeMetricFamily(f"conjugated_{name}", text, self.status[name])
        for name, text in _COUNTERS.items():
            yield CounterMetricFamily(f"conjugated_{name}", text, self.status[name])
        omitted = self.overview["total"] - len(self.overview["rows"])
        yield GaugeMetricFamily("conjugated_streams_omitted", "Matching streams beyond metrics.streams.", omitted)

    def _of_alerts(self) -> Metric:
        family = GaugeMetricFamily("conjugated_alert_firing", "1 while the alert fires.", labels=["alert", "stream"])
        for event in self.alerts["firing"]:
            family.add_metric([event["name"], event["stream"]], 1)
        return family

    def _of_streams(self, key: str, name: str, text: str) -> Metric:
        family = GaugeMetricFamily(name, text, labels=["stream", "model"])
        for row in self.overview["rows"]:
            family.add_metric([row["stream"], row["model"]], row[key])
        return family

    def _of_parameters(self, key: str, text: str) -> Metric:
        """One estimate of every stream's parameters. Where it is undefined, there is no sample."""
        family = GaugeMetricFamily(f"conjugated_estimate_{key}", text, labels=["stream", "parameter"])
        for row in self.overview["rows"]:
            for parameter in row["parameters"]:
                if parameter[key] is not None:
                    family.add_metric([row["stream"], parameter["name"]], parameter[key])
        return family
