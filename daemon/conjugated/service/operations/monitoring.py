"""What dashboards, subscribers and scrapers read.

Most of these copy the streams that they need, as `Arms`, and leave the rest to a worker. `browse` also caches the
order of the streams, as a `Listing`, since every open dashboard keeps asking for the same one.
"""

import functools
from typing import Any

import numpy as np

from conjugated_client.protocol import messages

from ...budget import claim
from ...inference.arms import Arms
from ...inference.densities import densities
from ...inference.estimates import all_estimates
from ...inference.summary_rows import MOST_PARAMETERS, sort_keys, summary_rows
from ...monitoring.history import chart
from ...streams.patterns import has_wildcard
from ..engine import Engine, Lane, Later, Listing, Right, operation

MOST_LISTINGS = 16
_LEVEL = 0.95  # Of credible intervals, where the request has no say.
# An order by count or estimate is reused for a second for each so many streams, since sorting more takes longer.
_STREAMS_PER_SECOND_OF_REUSE = 20_000
# About what sorting takes: so many bytes for each stream, and so many copies of the names.
_SORT_BYTES_PER_STREAM = 150
_SORT_COPIES_OF_NAMES = 3


def _arms(engine: Engine, names: list[str], now: float) -> Arms:
    """Copies of the named streams, leaving out those that do not exist."""
    known, _ = engine.streams.split_known(names)
    return Arms.of(engine.streams, engine.streams.select(known), None, now)


@operation(Right.READ, slow=True)
def query_many(engine: Engine, request: messages.QueryMany, now: float) -> Later:
    """As `query` for each of the streams that exist, with the daemon's time."""
    arms = _arms(engine, request.streams, now)

    def compute() -> dict[str, Any]:
        claim(sum(stream_batch.answer_bytes for stream_batch, _ in arms.stream_batches))
        estimates = []
        for stream_batch, _ in arms.stream_batches:
            names = stream_batch.names.tolist()
            for name, stats in zip(names, stream_batch.per_stream(None, now), strict=True):
                estimates.append(all_estimates(stats, name, _LEVEL))
        return {"time": now, "estimates": estimates}

    return Later(compute)


@operation(Right.READ)
def alerts(engine: Engine, request: messages.Alerts, now: float) -> dict[str, Any]:
    """The alerts that are firing, and the latest events, oldest first."""
    held = engine.state.alerts
    firing = list(held.firing.values())
    recent = list(held.recent)
    if request.stream is not None:
        firing = [event for event in firing if event.stream == request.stream]
        recent = [event for event in recent if event.stream == request.stream]
    return {"firing": firing, "recent": recent, "last_number": held.last_number}


@operation(Right.READ, slow=True, lane=Lane.METRICS)
def overview(engine: Engine, request: messages.Overview, now: float) -> Later:
    """The leading parameters' estimates for the first `limit` streams that match, and how many match."""
    chosen = engine.streams.select(request.pattern)
    arms = Arms.of(engine.streams, chosen[: request.limit], None, now)
    return Later(lambda: {"total": chosen.size, "rows": summary_rows(arms, request.level, MOST_PARAMETERS)})


@operation(Right.READ, slow=True)
def browse(engine: Engine, request: messages.Browse, now: float) -> Any:
    """A page of the streams whose names contain `search`, or match it if it is a glob."""
    streams = engine.streams
    firing = {stream for _, stream in engine.state.alerts.firing}
    page = functools.partial(_page, request)
    rows = functools.partial(_rows, firing)

    # The order is shared between viewers, and may be a little old. The estimates are always fresh.
    listing = engine.listings.get((request.search, request.sort))
    if listing is not None:
        is_unchanged = request.sort in ("stream", "model") and listing.version == streams.version
        is_recent = abs(now - listing.time) < streams.count / _STREAMS_PER_SECOND_OF_REUSE
        if is_unchanged or is_recent:
            arms = _arms(engine, page(listing), now)
            quick = arms.in_few_groups
            return rows(listing, arms) if quick else Later(lambda: rows(listing, arms))
    return _browse_afresh(engine, request, firing, now)


def _browse_afresh(engine: Engine, request: messages.Browse, firing: set[str], now: float) -> Later:
    """Copies all matching streams for a worker to sort. The daemon's thread then puts the order in the cache."""
    streams = engine.streams
    matching = Arms.of(streams, streams.select(search_pattern(request.search)), None, now)
    version = streams.version
    listing: Listing | None = None

    def compute() -> dict[str, Any]:
        nonlocal listing
        listing = _sort(matching, request.sort, version, now)
        on_page = matching.only(_page(request, listing))
        return _rows(firing, listing, on_page)

    def keep_listing() -> None:
        if listing is not None:  # The sort may have been refused or abandoned.
            _keep(engine, (request.search, request.sort), listing)

    return Later(compute, keep_listing)


def _sort(arms: Arms, by: str, version: int, now: float) -> Listing:
    """Puts streams in rising order. They are sorted by name first, so that names break the ties."""
    name_bytes = sum(int(stream_batch.names.starts[-1]) for stream_batch, _ in arms.stream_batches)
    claim(_SORT_BYTES_PER_STREAM * arms.size + _SORT_COPIES_OF_NAMES * name_bytes)
    names, name_order = arms.ordered(by_name=True)
    if by == "stream":
        keys = np.zeros(names.size)
    else:
        batch_positions = [positions for _, positions in arms.stream_batches]
        # The empty array lets this work when no stream matches.
        positions_by_name = np.concatenate([name_order[:0], *batch_positions])[name_order]
        keys = sort_keys(arms, by)[positions_by_name]
    ranking = np.argsort(keys, kind="stable").astype(np.uint32)  # An undefined key is NaN, which comes last.
    ranked = int(np.isfinite(keys).sum())
    return Listing(names.take(ranking), ranked, version, now)


def _page(request: messages.Browse, listing: Listing) -> list[str]:
    """The names on the page that was asked for."""
    end = min(request.offset + request.limit, listing.names.size)
    positions = np.arange(request.offset, end)
    if request.descending:  # Streams without an estimate stay last.
        positions = np.where(positions < listing.ranked, listing.ranked - 1 - positions, positions)
    return listing.names.take(positions.astype(np.uint32)).tolist()


def _rows(firing: set[str], listing: Listing, on_page: Arms) -> dict[str, Any]:
    """The result of `browse`: a row for each stream on the page, with its leading parameter."""
    rows = [row | {"firing": row["stream"] in firing} for row in summary_rows(on_page, _LEVEL, 1)]
    return {"total": listing.names.size, "rows": rows}


def _keep(engine: Engine, key: tuple[str, str], listing: Listing) -> None:
    """Keeps an order for the next viewer, in place of the oldest ones if they are too many or too large."""
    listings = engine.listings
    listings.pop(key, None)  # So that it goes to the end, as the newest.
    listings[key] = listing
    while len(listings) > MOST_LISTINGS or sum(each.size for each in listings.values()) > engine.budget.queue_bytes:
        oldest = next(iter(listings))
        del listings[oldest]


def search_pattern(search: str) -> str:
    """The glob for a search. Plain text is found anywhere in a name, in either case: "a1" gives "*[aA]1*"."""
    if has_wildcard(search):
        return search
    return f"*{''.join(map(_in_either_case, search))}*"


def _in_either_case(character: str) -> str:
    lower = character.lower()
    upper = character.upper()
    # Some letters become two in the other case, as ß does, and a glob's brackets match only one.
    if lower != upper and len(lower) == len(upper) == 1:
        return f"[{lower}{upper}]"
    return character


@operation(Right.READ, slow=True)
def density(engine: Engine, request: messages.Density, now: float) -> Later:
    """The prior and posterior densities of one parameter, for each stream, on one grid."""
    arms = Arms.of(engine.streams, engine.streams.select(request.streams), None, now)
    return Later(lambda: densities(arms, request.parameter))


@operation(Right.READ, slow=True)
def history(engine: Engine, request: messages.History, now: float) -> Later:
    """One parameter's estimates over time, as far as the daemon has kept them."""
    track = engine.monitor.history.look_at(engine.streams, request.stream, now)
    return Later(lambda: chart(track, request.parameter, request.level))
