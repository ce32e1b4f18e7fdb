"""The path of an observation: find its stream, check it, and fold it into its row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..models import AnyModel
from ..models.coding import compress, distinct, groups, sequence
from ..models.compiled import ABSENT, Codes
from ..models.observations import Encoded, Observations
from .kinds import Kind
from .newcomers import choose_kinds
from .rules import Policy
from .store import News, Streams
from .table import Table
from .texts import Texts

LIVE_SECONDS = 300.0  # Older data is backfill.


def ingest(streams: Streams, policy: Policy, names: Texts, observations: Observations, now: float) -> None:
    """Applies every acceptable observation, and notes the others in `observations.verdicts`."""
    if not len(observations):
        return
    numbers = streams.names.find(names)
    kinds = streams.kind_of.take(numbers)
    tables = streams.table_of_kind.take(kinds)
    present = [int(tables[0])] if tables.min() == tables.max() else np.flatnonzero(np.bincount(tables)).tolist()
    waiting = [table for table in present if not table or not streams.tables[table].kind.settled]
    if waiting:
        choose_kinds(streams, policy, names, np.flatnonzero(np.isin(tables, waiting)), kinds, observations)
        tables = streams.table_of_kind.take(kinds)

    parts = [(int(tables[0]), observations)]
    if tables.min() != tables.max():
        parts = [(table, observations.take(chosen)) for table, chosen in groups(tables.take(observations.codes))]
    for number, part in parts:
        if not number:
            continue
        table = streams.tables[number]
        part, encoded = screen(table.kind.model, part)
        if not len(part):
            continue
        used, codes = compress(part.codes, names.size)
        owners = numbers.take(used)
        if waiting:  # Only now, so that a refused observation creates nothing.
            new = np.flatnonzero(streams.kind_of[owners] != kinds[used])
            owners[new] = streams.number(names.take(used[new]))
            for kind, members in groups(kinds[used[new]]):
                streams.assign(distinct(owners[new[members]]), kind, now)
        if encoded.labels is None:
            rows = streams.first_row.take(owners)
        else:
            rows, owners, codes, part, encoded = _label_rows(streams, policy, table, owners, codes, part, encoded, now)
        if rows.size:
            fold(table.kind, table.rows, rows, codes, part, encoded)
            streams.mark(table, rows, owners, now)
            if policy.has_alerts:
                live = part.times >= now - LIVE_SECONDS
                streams.flag(owners if np.all(live) else owners.take(codes[np.flatnonzero(live)]), News.LIVE)


def screen(model: AnyModel, observations: Observations) -> tuple[Observations, Encoded]:
    """The observations that the model takes, with an item for each row of their encoding."""
    for extra in ("trials", "exposure", "features"):
        if getattr(observations, extra) is not None and extra not in model.extras:
            observations.refuse(True, f"is {model.name}, so it takes no {extra}=")
    encoded = model.encode(observations)
    if encoded.sources is not None:
        observations = observations.take(encoded.sources)
    accepted = observations.accepted()
    return (observations, encoded) if accepted is None else (observations.take(accepted), encoded.take(accepted))


def fold(kind: Kind, table: NDArray[Any], rows: Codes, codes: Codes, part: Observations, encoded: Encoded) -> None:
    """Takes observation i into `table[rows[codes[i]]]`."""
    cells = kind.memory.cells(table)
    targets, codes, weights = kind.memory.admit(cells, rows, codes, part.times)
    if part.weights is not None:
        weights = weights * part.weights if weights.size else part.weights
    values = ABSENT if encoded.labels is not None else encoded.values.reshape(-1)
    kind.model.statistic.fold(cells, targets, codes, values, encoded.sizes, weights)


def _label_rows(
    streams: Streams,
    policy: Policy,
    table: Table,
    owners: Codes,
    codes: Codes,
    part: Observations,
    encoded: Encoded,
    now: float,
) -> tuple[Codes, Codes, Codes, Observations, Encoded]:
    """Recodes observations from their streams to their streams' labels."""
    labels = Texts.of(encoded.labels or [])
    if owners.size * labels.size <= codes.size:  # Pairs repeat, so each is looked up once.
        pairs, codes = compress(codes * np.uint32(labels.size) + encoded.values, owners.size * labels.size)
        owners, label_codes = owners.take(pairs // labels.size), pairs % labels.size
    else:
        owners, label_codes, codes = owners.take(codes), encoded.values, sequence(codes.size)
    used, label_codes = compress(label_codes, labels.size)
    rows = streams.locate(table, owners, labels.take(used), label_codes, policy.most_labels)
    if not rows.all():
        part.refuse(rows[codes] == 0, f"has its limit of {policy.most_labels} labels (limits.labels)")
        streams.mark(table, rows[rows > 0], owners[rows > 0], now)
        accepted = part.accepted()
        assert accepted is not None
        part, encoded = part.take(accepted), encoded.take(accepted)
        kept, codes = compress(codes[accepted], rows.size)
        rows, owners = rows[kept], owners[kept]
    return rows, owners, codes, part, encoded
