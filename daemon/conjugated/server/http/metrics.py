"""The daemon's figures, for Prometheus."""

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
_FIGURES = {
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
        rows = self.overview["rows"]
        yield from (GaugeMetricFamily(f"conjugated_{name}", text, self.status[name]) for name, text in _GAUGES.items())
        yield from (
            CounterMetricFamily(f"conjugated_{name}", text, self.status[name]) for name, text in _COUNTERS.items()
        )
        omitted = self.overview["total"] - len(rows)
        yield GaugeMetricFamily("conjugated_streams_omitted", "Matching streams beyond metrics.streams.", omitted)

        firing = GaugeMetricFamily("conjugated_alert_firing", "1 while the alert fires.", labels=["alert", "stream"])
        for event in self.alerts["firing"]:
            firing.add_metric([event["name"], event["stream"]], 1)
        yield firing

        for key, name, text in (("count", "observations", "Observations held."), ("weight", "weight", "Their weight.")):
            family = GaugeMetricFamily(f"conjugated_stream_{name}", text, labels=["stream", "model"])
            for row in rows:
                family.add_metric([row["stream"], row["model"]], row[key])
            yield family
        for key, text in _FIGURES.items():
            family = GaugeMetricFamily(f"conjugated_estimate_{key}", text, labels=["stream", "parameter"])
            for row in rows:
                for parameter in row["parameters"]:
                    if parameter[key] is not None:
                        family.add_metric([row["stream"], parameter["name"]], parameter[key])
            yield family
