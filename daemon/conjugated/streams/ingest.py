"""The path of an observation: find its stream, check it, find its row, and update that row.

Each step is done for a whole batch at once:

  1. The names are looked up, and those that are no streams yet get a spec (`auto_creation.py`).
  2. The observations are grouped by table, and each table's model checks and encodes its own (`screen`).
  3. The streams that are new, and still have an observation, are created.
  4. Each observation's row is found or made (`placing.py`), and marked for the next commit.
  5. The statistic's kernel adds the observations to their rows (`update`).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..compiled.codes import compress, distinct, groups
from ..compiled.kernels import ABSENT, Accumulators, Codes
from ..models import AnyModel
from ..observations.columns import Encoded, Observations
from ..pacing import pause
from .auto_creation import choose_specs
from .placing import Placement
from .rules import Policy
from .specs import StreamSpec
from .store import Dirty, Streams
from .table import Table
from .texts import Texts

LIVE_SECONDS = 300.0  # Older data is backfill, which sets off no alerts.
# A step of a large batch has at most this many values and names, which bounds its time and its working memory.
STEP_VALUES = 1 << 19
STEP_NAMES = 1 << 15
_STEP_NANOSECONDS = 4_000_000  # About how long a slow statistic may keep reads waiting.


def in_steps(names: Texts, observations: Observations) -> Iterator[tuple[Texts, Observations]]:
    """A batch as several smaller ones, if it is large, with a pause between them."""
    if names.size <= STEP_NAMES:
        yield from ((names, part) for part in observations.in_parts(STEP_VALUES))
        return
    # Each part gets a list of only the names that it uses, so that none is looked up in vain.
    for part in observations.in_parts(STEP_NAMES):
        used, codes = compress(part.codes, names.size)
        yield names.take(used), replace(part, codes=codes)


def ingest(streams: Streams, policy: Policy, names: Texts, observations: Observations, now: float) -> None:
    """Applies every acceptable observation, and notes the others in `observations.rejections`."""
    if not len(observations):
        return
    numbers = streams.names.find(names)
    specs = streams.spec_of.take(numbers)
    tables = streams.table_of_spec.take(specs)
    waiting = _waiting_tables(streams, tables)
    if waiting:
        choose_specs(streams, policy, names, np.flatnonzero(np.isin(tables, waiting)), specs, observations)
        tables = streams.table_of_spec.take(specs)

    for table, alike in _by_table(streams, tables, observations):
        # Vectors are widened when they are checked, whatever was sent in their place.
        for part in alike.in_parts(STEP_VALUES // table.spec.model.statistic.dimension):
            part, encoded = screen(table.spec.model, part)
            if not len(part):
                continue
            used, codes = compress(part.codes, names.size)
            owners = numbers.take(used)
            if waiting:  # Only now, so that a refused observation creates nothing.
                owners = _create(streams, names.take(used), specs.take(used), now)
            _apply_in_steps(Placement(streams, table, part, encoded, owners, codes), policy, now)


def _waiting_tables(streams: Streams, tables: Codes) -> list[int]:
    """The distinct tables whose names need a spec: 0 for unknown names, and those that have yet to get a dimension."""
    is_one_table = tables.min() == tables.max()  # The usual case, which needs no counting.
    present = [int(tables[0])] if is_one_table else np.flatnonzero(np.bincount(tables)).tolist()
    return [table for table in present if not table or not streams.tables[table].spec.settled]


def _by_table(streams: Streams, tables: Codes, observations: Observations) -> Iterator[tuple[Table, Observations]]:
    """Groups observations by table. `tables` has a number for each name, which is 0 if it cannot be created."""
    if tables.min() == tables.max():
        if tables[0]:
            yield streams.tables[int(tables[0])], observations
        return
    for number, chosen in groups(tables.take(observations.codes)):
        if number:
            yield streams.tables[number], observations.take(chosen)
            pause()


def _create(streams: Streams, names: Texts, specs: Codes, now: float) -> Codes:
    """The streams of these names, after making those that are not yet of their spec."""
    owners = streams.names.find(names)
    new = np.flatnonzero(streams.spec_of[owners] != specs)
    owners[new] = streams.number(names.take(new.astype(np.uint32)))
    for spec, members in groups(specs[new]):
        streams.assign(distinct(owners[new[members]]), spec, now)
        pause()
    return owners


def _apply_in_steps(whole: Placement, policy: Policy, now: float) -> None:
    """Matrices and filters take microseconds for each observation, so even a small batch of them needs pauses."""
    size = len(whole.observations)
    step = max(_STEP_NANOSECONDS // whole.table.spec.model.statistic.nanoseconds, 1)
    if size <= step or whole.table.by_label:
        _apply(whole, policy, now)
        return
    for start in range(0, size, step):
        part = whole.part(np.arange(start, min(start + step, size)))
        _apply(part, policy, now)
        pause()


def _apply(placement: Placement, policy: Policy, now: float) -> None:
    """Finds the rows, marks them and updates them. No pause comes between the marking and the update."""
    streams = placement.streams
    table = placement.table
    owners = placement.owners  # Taken now, since locating leaves out the streams whose items are all too old.
    if policy.has_alerts:
        live = placement.observations.times >= now - LIVE_SECONDS
        live_owners = owners if np.all(live) else owners.take(placement.codes[np.flatnonzero(live)])
        streams.flag(live_owners, Dirty.LIVE)
    rows = placement.locate(policy.most_labels, now)
    streams.mark(table, rows, owners, now)
    if rows.size:
        update(table.spec, table.rows, rows, placement.codes, placement.observations, placement.encoded, now)


def screen(model: AnyModel, observations: Observations) -> tuple[Observations, Encoded]:
    """The observations that the model takes, with an item for each row of their encoding."""
    for extra in ("trials", "exposure", "features"):
        if getattr(observations, extra) is not None and extra not in model.extras:
            observations.refuse(True, f"is {model.name}, so it takes no {extra}=")
    encoded = model.encode(observations)
    if encoded.sources is not None:
        observations = observations.take(encoded.sources)
    accepted = observations.accepted()
    if accepted is None:
        return observations, encoded
    return observations.take(accepted), encoded.take(accepted)


def update(
    spec: StreamSpec,
    accumulators: Accumulators,
    rows: Codes,
    codes: Codes,
    part: Observations,
    encoded: Encoded,
    now: float,
) -> None:
    """Takes observation i into `accumulators[rows[codes[i]]]`.

    Its weight is the sender's times the retention's factor. `ABSENT`, an empty array, stands for weights that are
    all 1. A label has already chosen its row, so the statistic gets no values for labels.
    """
    weights = spec.retention.admit(accumulators, rows, codes, part.times, now)
    if part.weights is not None:
        weights = weights * part.weights if weights.size else part.weights
    values = ABSENT if encoded.labels is not None else encoded.values.reshape(-1)
    spec.model.statistic.observe(accumulators, rows, codes, values, encoded.sizes, weights, part.times)
