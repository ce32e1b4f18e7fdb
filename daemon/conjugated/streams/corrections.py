"""Taking observations back. All the work is done on copies, so a refusal changes nothing."""

import numpy as np

from conjugated_client.errors import Refused, brief, refusal
from conjugated_client.messages import ObserveMany

from ..models import AnyModel
from ..models.coding import sequence
from ..models.compiled import Rows
from ..models.observations import Encoded, Observations
from .batch import read_batch
from .ingest import fold, screen
from .kinds import Kind
from .rules import Policy
from .store import Streams
from .texts import Texts

Screened = tuple[Observations, Encoded]


def screen_all(model: AnyModel, batch: ObserveMany, now: float) -> Screened:
    """For one stream's observations that stand or fall together."""
    _, observations = read_batch(batch, now)
    screened = screen(model, observations)
    for reason, positions in observations.verdicts.grouped():
        value = np.asarray(batch.values, object)[positions[0]]
        raise refusal(batch.stream, value if batch.labels is None else batch.labels[value], reason)
    return screened


def correct(streams: Streams, policy: Policy, old: ObserveMany, new: ObserveMany | None, now: float) -> None:
    """Takes back the `old` observations of one stream, and takes in the `new`."""
    name, stream = old.stream, streams.find(old.stream)
    kind = streams.kind(stream)
    kind.require_mergeable("observations back")
    if kind.memory.forgets and old.at is None:
        raise Refused(f"stream {brief(name)} forgets, so it needs at=, the time of the observation")
    if isinstance(old.values, list | np.ndarray) and not len(old.values):
        return
    leaving, joining = (batch and screen_all(kind.model, batch, now) for batch in (old, new))
    assert leaving
    labels = list(dict.fromkeys(label for part in (leaving, joining) if part for label in part[1].labels or [""]))

    held_rows, held_labels = streams.read(stream)
    held = dict(zip(held_labels, range(len(held_rows)), strict=False)) if kind.model.labelled else {"": 0}
    rows, summaries = np.zeros((2, len(labels) + 1, kind.memory.row_width))  # Row 0 is spare, as in a table.
    for row, label in enumerate(labels, 1):
        if label in held:
            rows[row] = held_rows[held[label]]
    _fold_into(kind, summaries, labels, leaving)
    if joining:  # First, so that the data is never thinner than before or after.
        _fold_into(kind, rows, labels, joining)
    try:
        for row, summary in zip(rows[1:], summaries[1:], strict=True):
            kind.memory.subtract(row, summary)
    except Refused as error:
        raise refusal(
            name, old.values[0] if len(old.values) == 1 else old.values, f"cannot give this back: {error}"
        ) from None

    policy.check_labels(name, len(held.keys() | labels))
    table, owners = streams.table(stream), np.full(len(labels), stream, np.uint32)
    places = streams.locate(table, owners, Texts.of(labels), sequence(len(labels)))
    table.rows[places] = rows[1:]
    streams.mark(table, places, owners, now)


def _fold_into(kind: Kind, rows: Rows, labels: list[str], screened: Screened) -> None:
    observations, encoded = screened
    row_of = {label: row for row, label in enumerate(labels, 1)}
    targets = np.array([row_of[label] for label in encoded.labels or [""]], np.uint32)
    codes = observations.codes if encoded.labels is None else encoded.values
    fold(kind, rows, targets, codes, observations, encoded)
