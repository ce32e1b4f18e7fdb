"""Runs the watching, and turns what it finds into events.

History and alerts go by the clock: `tick` records the one and has a worker evaluate the other. Change detection goes
by the data: `observed` sees every batch. Events are recorded in the state, so they are committed like any other
change.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conjugated_client.protocol.updates import Alert

from ..logs import Tally
from ..observations.columns import Observations
from ..pacing import paced, pause
from ..storage.state import State
from ..streams.ingest import LIVE_SECONDS, ingest
from ..streams.rules import Policy
from ..streams.texts import Texts
from .alerts import MOST_FIRING, Transition, Watch
from .changes import Change, Changes
from .history import History
from .rules import AlertRule, ChangeRule

ALERT_SECONDS = 0.4  # Between two evaluations of the alerts.
HISTORY_SECONDS = 1.0  # Between two recordings of history.
# Runs the first function on a worker, and then gives its result to the second on the daemon's own thread.
RunSlowly = Callable[[Callable[[], Any], Callable[[Any], None]], None]


class Monitor:
    """The history, alerts and change detectors of one state."""

    def __init__(
        self, state: State, alerts: Sequence[AlertRule], changes: Sequence[ChangeRule], history_bytes: int, now: float
    ) -> None:
        self.history = History(history_bytes)
        self.changes = Changes(changes) if changes else None
        self.alerts = state.alerts
        # In a cluster, what is found here is only proposed, for a log that all daemons follow.
        self.proposals: list[Transition] | None = None
        self.proposed_restarts: list[str] = []
        self._state = state
        self._watch = Watch(alerts, state.streams, now)
        self._alerts_last_run = now
        self._history_last_run = now
        self._judging = False  # Whether a worker is evaluating alerts. Only one does at a time.
        self._events = Tally("alert", logging.INFO)
        self._faults = Tally("alert_not_evaluated")

    def state_was_reloaded(self) -> None:
        """The detectors have seen values that are no longer in the streams, so they start afresh."""
        self.alerts = self._state.alerts
        if self.changes:
            self.changes.forget(self._state.streams)

    def tick(self, now: float, run_slowly: RunSlowly) -> None:
        """Does whatever is due. A clock that was set back counts as time passed, so that the watching goes on."""
        if abs(now - self._history_last_run) >= HISTORY_SECONDS:
            self._history_last_run = now
            self.history.record(self._state.streams, now)
        if abs(now - self._alerts_last_run) >= ALERT_SECONDS and not self._judging:
            self._alerts_last_run = now
            if judge := self._watch.plan(self._state.streams, self.alerts, now):
                self._judging = True
                run_slowly(lambda: self._safely(judge), lambda transitions: self._announce(transitions, now))

    def _safely(self, judge: Callable[[], list[Transition]]) -> list[Transition]:
        """Turns a failure into a fault to be logged, so that the next evaluation can still start."""
        try:
            return judge()
        except Exception as error:
            return [Transition("", "", "unsuited", None, repr(error))]

    def _announce(self, transitions: list[Transition], now: float) -> None:
        """Makes an event of each transition, and logs the alerts that could not be evaluated."""
        self._judging = False
        for name, stream, state, value, message in transitions:
            if state == "firing" and len(self._state.alerts.firing) >= MOST_FIRING:
                state = "unsuited"
                message = f"the limit of {MOST_FIRING} alerts are firing"
            if state == "unsuited":
                self._faults.add(1, now, alert=name, stream=stream, cause=message)
            else:
                self._happen(Transition(name, stream, state, value, message), now)

    def _happen(self, transition: Transition, now: float) -> None:
        """Records and logs an event or, in a cluster, proposes it."""
        if self.proposals is not None:
            self.proposals.append(transition)
            return
        event = Alert(self._state.alerts.last_number + 1, now, *transition)
        self._state.alerts.record(event)
        self._events.add(1, now, alert=event.name, stream=event.stream, state=event.state, value=event.value)

    def observed(self, policy: Policy, names: Texts, observations: Observations, now: float) -> None:
        """Looks for changes in a batch, after it was applied and before its commit."""
        if not self.changes:
            return
        found = list(self.changes.detect(self._state.streams, names, observations))
        for change in paced(found, every=256):
            if change.rule.alert and change.time >= now - LIVE_SECONDS:
                message = f"{change.rule.detector} noticed a change"
                if change.rule.restart:
                    message += "; the stream starts afresh"
                self._happen(Transition(change.rule.name, change.stream, "changed", change.value, message), now)
        # A stream that changed several times in one batch starts afresh from the last.
        last_changes = {change.stream: change for change in found if change.rule.restart}
        for name, change in last_changes.items():
            if self.proposals is not None:
                self.proposed_restarts.append(name)
            else:
                self._restart(policy, change, now)
                pause()

    def _restart(self, policy: Policy, change: Change, now: float) -> None:
        """Empties a stream, and gives it its observations again from the one that revealed the change."""
        streams = self._state.streams
        stream = streams.find(change.stream)
        streams.assign(np.array([stream], np.uint32), int(streams.spec_of[stream]), now)
        since = change.batch.take(change.since)
        since.codes = np.zeros_like(since.codes)  # They all point to the one name below.
        ingest(streams, policy, Texts.of([change.stream]), since, now)
