"""Runs the watching, and turns what it finds into events."""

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
from .changes import Changes
from .history import History
from .rules import AlertRule, ChangeRule

ALERT_SECONDS, HISTORY_SECONDS = 0.4, 1.0
RunSlowly = Callable[[Callable[[], Any], Callable[[Any], None]], None]


class Monitor:
    def __init__(
        self, state: State, alerts: Sequence[AlertRule], changes: Sequence[ChangeRule], history_bytes: int, now: float
    ) -> None:
        self.history, self.changes = History(history_bytes), Changes(changes) if changes else None
        self.alerts = state.alerts
        # In a cluster, what is found here is only proposed, for a log that all daemons follow.
        self.proposals: list[Transition] | None = None
        self.proposed_restarts: list[str] = []
        self._state, self._watch = state, Watch(alerts, state.streams, now)
        self._alerts_due = self._history_due = now
        self._judging = False
        self._events, self._faults = Tally("alert", logging.INFO), Tally("alert_not_evaluated")

    def state_was_reloaded(self) -> None:
        """The detectors have seen values that are no longer in the streams, so they start afresh."""
        self.alerts = self._state.alerts
        if self.changes:
            self.changes.forget(self._state.streams)

    def tick(self, now: float, run_slowly: RunSlowly) -> None:
        if abs(now - self._history_due) >= HISTORY_SECONDS:
            self._history_due = now
            self.history.record(self._state.streams, now)
        if abs(now - self._alerts_due) >= ALERT_SECONDS and not self._judging:
            self._alerts_due = now
            if judge := self._watch.plan(self._state.streams, self.alerts, now):
                self._judging = True
                run_slowly(lambda: self._safely(judge), lambda verdicts: self._announce(verdicts, now))

    def _safely(self, judge: Callable[[], list[Transition]]) -> list[Transition]:
        try:
            return judge()
        except Exception as error:
            return [Transition("", "", "unsuited", None, repr(error))]

    def _announce(self, verdicts: list[Transition], now: float) -> None:
        self._judging = False
        for name, stream, state, value, message in verdicts:
            if state == "firing" and len(self._state.alerts.firing) >= MOST_FIRING:
                state, message = "unsuited", f"the limit of {MOST_FIRING} alerts are firing"
            if state == "unsuited":
                self._faults.add(1, now, alert=name, stream=stream, cause=message)
            else:
                self._happen(Transition(name, stream, state, value, message), now)

    def _happen(self, verdict: Transition, now: float) -> None:
        if self.proposals is not None:
            self.proposals.append(verdict)
            return
        event = Alert(self._state.alerts.last_number + 1, now, *verdict)
        self._state.alerts.record(event)
        self._events.add(1, now, alert=event.name, stream=event.stream, state=event.state, value=event.value)

    def observed(self, policy: Policy, names: Texts, observations: Observations, now: float) -> None:
        """After a batch was applied, and before its commit."""
        streams = self._state.streams
        found = list(self.changes.detect(streams, names, observations)) if self.changes else []
        for change in paced(found, every=256):
            if change.rule.alert and change.time >= now - LIVE_SECONDS:
                message = (
                    f"{change.rule.detector} noticed a change" + "; the stream starts afresh" * change.rule.restart
                )
                self._happen(Transition(change.rule.name, change.stream, "changed", change.value, message), now)
        for name, change in {change.stream: change for change in found if change.rule.restart}.items():
            if self.proposals is not None:
                self.proposed_restarts.append(name)
                continue
            stream = streams.find(name)
            streams.assign(np.array([stream], np.uint32), int(streams.spec_of[stream]), now)
            since = change.batch.take(change.since)
            since.codes = np.zeros_like(since.codes)
            ingest(streams, policy, Texts.of([name]), since, now)
            pause()
