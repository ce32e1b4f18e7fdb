"""The operations that read alerts, history and the daemon's health. docs/monitoring.md explains them."""

from typing import Any

from ..protocol import messages
from ..protocol.updates import Alert
from ..results import History
from ..subscriptions import read_alert_state
from .base import Requester, read_mapping


def _read_firing(result: Any) -> list[Alert]:
    return read_alert_state(result).firing


def _read_history(result: Any) -> History:
    return History(read_mapping(result))


class Monitoring(Requester):
    """Reading alerts, history and the daemon's health."""

    def firing(self, stream: str | None = None) -> list[Alert]:
        """Return the alerts that are firing now. Their rules are in the daemon's settings.

        Args:
            stream: The exact name of one stream. By default, the alerts of all streams are returned.

        Returns:
            An event for each alert that is firing.

        Raises:
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("http.login.failed", 0, trials=1000)
            >>> client.firing("http.login.failed")
            []
        """
        return self.perform(messages.Alerts(stream), _read_firing)

    def history(self, stream: str, parameter: str | None = None, level: float = 0.95) -> History:
        """Return one parameter's recent estimates, as far as the daemon has kept them in memory.

        Args:
            stream: The stream's name.
            parameter: A parameter, label or coefficient. The default is the model's leading one.
            level: The probability that the central credible interval from "low" to "high" holds.

        Returns:
            A dict with the name of the "parameter", and the lists "time", "mle", "map", "mean", "low" and "high".

        Raises:
            UnknownStream: There is no such stream.
            Unavailable: The daemon did not answer in time.

        Example:
            >>> client.observe("paid", 40, trials=100)
            >>> history = client.history("paid")
            >>> history["parameter"], history["mle"][-1]
            ('p', 0.4)
        """
        return self.perform(messages.History(stream, parameter, level), _read_history)

    def status(self) -> dict[str, Any]:
        """Return the daemon's health, and its counters since it started.

        Returns:
            A dict with "healthy", "version", "streams", "memory_bytes", "endpoints" and more.

        Raises:
            Unavailable: The daemon did not answer in time.

        Example:
            >>> status = client.status()
            >>> status["healthy"]
            True
        """
        return self.perform(messages.Status(), read_mapping)
