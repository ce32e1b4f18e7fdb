"""What dashboards, subscribers and scrapers read."""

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


def _arms(engine: Engine, names: list[str], now: float) -> Arms:
    """Of those that exist."""
    return Arms.of(engine.streams, engine.streams.select(engine.streams.split_known(names)[0]), None, now)


@operation(Right.READ, slow=True)
def query_many(engine: Engine, request: messages.QueryMany, now: float) -> Later:
    """As `query` for each of the streams that exist, with the daemon's time."""
    arms = _arms(engine, request.streams, now)

    def compute() -> dict[str, Any]:
        claim(sum(stream_batch.answer_bytes for stream_batch, _ in arms.stream_batches))
        each = (
            zip(stream_batch.names.tolist(), stream_batch.per_stream(None, now), strict=True)
            for stream_batch, _ in arms.stream_batches
        )
        return {"time": now, "estimates": [all_estimates(stats, name, 0.95) for pairs in each for name, stats in pairs]}

    return Later(compute)


@operation(Right.READ)
def alerts(engine: Engine, request: messages.Alerts, now: float) -> dict[str, Any]:
    """The alerts that are firing, and the latest events, oldest first."""
    held = engine.state.alerts
    groups = {"firing": list(held.firing.values()), "recent": list(held.recent)}
    if request.stream is not None:
        groups = {
            name: [event for event in events if event.stream == request.stream] for name, events in groups.items()
        }
    return {**groups, "last_number": held.last_number}


@operation(Right.READ, slow=True, lane=Lane.METRICS)
def overview(engine: Engine, request: messages.Overview, now: float) -> Later:
    """The leading parameters' estimates for the first `limit` streams that match, and how many match."""
    chosen = engine.streams.select(request.pattern)
    arms = Arms.of(engine.streams, chosen[: request.limit], None, now)
    return Later(lambda: {"total": chosen.size, "rows": summary_rows(arms, request.level, MOST_PARAMETERS)})


@operation(Right.READ, slow=True)
def browse(engine: Engine, request: messages.Browse, now: float) -> Any:
    """A page of the streams whose names contain `search`, or match it if it is a glob."""
    streams, key = engine.streams, (request.search, request.sort)
    firing = {stream for _, stream in engine.state.alerts.firing}

    def page(listing: Listing) -> list[str]:
        positions = np.arange(request.offset, min(request.offset + request.limit, listing.names.size))
        if request.descending:  # Streams without an estimate stay last.
            positions = np.where(positions < listing.ranked, listing.ranked - 1 - positions, positions)
        return listing.names.take(positions.astype(np.uint32)).tolist()

    def rows(listing: Listing, arms: Arms) -> dict[str, Any]:
        found = [row | {"firing": row["stream"] in firing} for row in summary_rows(arms, 0.95, 1)]
        return {"total": listing.names.size, "rows": found}

    # Sorting is shared between viewers, and done less often as it takes longer. The estimates are always fresh.
    listing = engine.listings.get(key)
    if listing is not None:
        same = request.sort in ("stream", "model") and listing.version == streams.version
        if same or abs(now - listing.time) < streams.count / 20_000:
            arms = _arms(engine, page(listing), now)
            quick = arms.in_few_groups
            return rows(listing, arms) if quick else Later(lambda: rows(listing, arms))
    everything = Arms.of(streams, streams.select(search_pattern(request.search)), None, now)
    version = streams.version

    def sort() -> dict[str, Any]:
        claim(150 * everything.size)
        names, order = everything.ordered(by_name=True)
        places = np.concatenate([order[:0], *(positions for _, positions in everything.stream_batches)])[order]
        keys = np.zeros(names.size) if request.sort == "stream" else sort_keys(everything, request.sort)[places]
        ranking = np.argsort(keys, kind="stable").astype(np.uint32)
        listing = Listing(names.take(ranking), int(np.isfinite(keys).sum()), version, now)
        engine.listings = dict([*engine.listings.items(), (key, listing)][-MOST_LISTINGS:])  # One atomic step.
        return rows(listing, everything.only(page(listing)))

    return Later(sort)


def search_pattern(search: str) -> str:
    """Plain text is found anywhere in a name, in either case."""
    if has_wildcard(search):
        return search
    either = (
        f"[{x.lower()}{x.upper()}]" if len(x.lower() + x.upper()) == 2 and x.lower() != x.upper() else x for x in search
    )
    return f"*{''.join(either)}*"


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
