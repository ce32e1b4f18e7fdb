"""The requests of the wire protocol. An operation and its fields are named as the client's method and its arguments.

A class's tag is the request's "op" on the wire, and msgspec checks each field against its annotation. The daemon
builds its OpenAPI description and docs/operations.md from these classes, so their names, the order of their fields
and their docstrings are all public. What each operation does is written beside its handler in the daemon.
"""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, Meta, Struct, UnsetType

PROTOCOL_VERSION = 1
FINISHED = 1 << 62  # The number of an import's last request.

Duration = float | str  # Seconds, or text such as "10m".
Pattern = str | list[str]  # A shell glob, or exact names.
Prior = dict[str, Any]
Level = Annotated[float, Meta(gt=0, lt=1)]
Counter = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1)]
ImportKey = Annotated[str, Meta(min_length=1, max_length=64)]
# A cluster routes a request by its `stream`, so this constant keeps all imported files in one partition.
ImportsHome = Literal["imports"]
Clues = Annotated[list[Annotated[int, Meta(ge=0, lt=1 << 32)]], Meta(max_length=1000)]


class Settings(Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """All that `create`, or a rule, says about a stream."""

    model: str | None = None
    prior: Prior | None = None
    variance: float | None = None
    categories: list[str | int] | None = None
    features: list[str] | None = None
    intercept: bool | None = None
    dimension: int | None = None
    min: float | None = None
    max: float | None = None
    half_life: Duration | None = None
    window: Duration | None = None
    expire_after: Duration | None = None


class Array(Struct, array_like=True):
    """Says that the next frame holds a field of the request."""

    field: str
    type: Literal["f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1", "bool", "text", "bytes"]
    columns: Counter = 0  # The width of a matrix, or 0 for one dimension.


class Request(Struct, tag_field="op", omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """The fields that every request takes."""

    id: int | None = None  # The reply repeats it.
    version: int = PROTOCOL_VERSION
    arrays: list[Array] = []


class Change(Request, kw_only=True):
    """A request that is answered after the commit; with a producer's number, it is applied once."""

    producer: str | None = None
    sequence: Counter | None = None  # The producer's number for this change.
    floor: Counter | None = None  # The lowest of its numbers that has no ack yet.


# Producers, and the progress of file imports


class Register(Change, tag="register"):
    pass


class Unregister(Change, tag="unregister"):
    retired: str


class BeginImport(Change, tag="begin_import"):
    fingerprint: Annotated[str, Meta(max_length=64)]
    again: bool = False
    afresh: bool = False  # Forget how far it had come.
    peek: bool = False  # Only say how far it has come.


class ImportedFile(Struct, forbid_unknown_fields=True):
    """What the daemon keeps of a file. A clue is a checksum of its path, or of a part of it, to find it by."""

    destination: ImportKey  # Stands for the options that say where the file's rows go.
    name: ImportKey
    clues: Clues = []
    progress: Annotated[str, Meta(max_length=1 << 20)] = ""  # The importer's own text. If empty, forget the file.


class ListImports(Request, tag="list_imports"):
    stream: ImportsHome = "imports"


class FindImports(Request, tag="find_imports"):
    destination: ImportKey
    clues: Clues | None = None
    stream: ImportsHome = "imports"


class SaveImports(Change, tag="save_imports"):
    revision: str  # Of the files' one destination, as `find_imports` or the last `save_imports` gave it.
    files: Annotated[list[ImportedFile], Meta(min_length=1, max_length=1000)]
    stream: ImportsHome = "imports"


class Flush(Change, tag="flush"):
    pass


# Observing


class Observe(Change, tag="observe"):
    stream: str
    value: Any
    weight: float | None = None
    at: float | None = None
    trials: float | None = None
    exposure: float | None = None
    features: Any = None


class ObserveMany(Change, tag="observe_many"):
    """Its columns are lists in the header, or arrays in frames of their own."""

    stream: Any = None
    values: Any = None
    codes: Any = None  # For each value, the position of its name in `stream`.
    labels: list[Any] | None = None  # With these, each value is the position of a label.
    weight: Any = None
    at: Any = None
    trials: Any = None
    exposure: Any = None
    features: Any = None
    feature_names: list[str] | None = None
    time: float | None = None  # When the batch was formed, by the producer's clock.
    settings: Settings | None = None  # For new streams whose rule names no model.
    age: Annotated[float, Meta(ge=0, le=1e9)] | None = None  # Seconds from forming the batch to sending this copy.


# Creating, changing and correcting streams


class Create(Change, tag="create"):
    stream: str
    model: str
    prior: Prior | None = None
    variance: float | None = None
    categories: list[str | int] | None = None
    features: list[str] | None = None
    intercept: bool | None = None
    dimension: int | None = None
    min: float | None = None
    max: float | None = None
    half_life: Duration | None = None
    window: Duration | None = None
    expire_after: Duration | None = None


class Reset(Change, tag="reset"):
    """`stream` is never read as a glob, so that a name with `*` or `[` cannot take others with it."""

    stream: str | list[str] | None = None
    pattern: Pattern | None = None


class Delete(Reset, tag="delete"):
    pass


class Configure(Change, tag="configure"):
    pattern: Pattern
    model: str | UnsetType = UNSET
    prior: Prior | UnsetType | None = UNSET
    variance: float | UnsetType = UNSET
    min: float | UnsetType | None = UNSET
    max: float | UnsetType | None = UNSET
    half_life: Duration | UnsetType | None = UNSET
    window: Duration | UnsetType | None = UNSET
    expire_after: Duration | UnsetType | None = UNSET
    forget: bool = False  # Streams yet to come no longer get what this pattern has said.


class Retract(Observe, tag="retract"):
    pass


class RetractMany(ObserveMany, tag="retract_many"):
    pass


class Amend(Change, tag="amend"):
    stream: str
    old: Any
    new: Any
    weight: float | None = None
    at: float | None = None
    trials: float | None = None
    exposure: float | None = None
    features: Any = None


class Summary(Struct, forbid_unknown_fields=True):
    """A stream's sufficient statistics, in one part for each label and window pane."""

    settings: Settings
    parts: list[dict[str, Any]]


class UndoImport(Change, tag="undo_import"):
    """`before` and `after` are a stream around one imported line. Without `before`, that line created it."""

    stream: str
    after: Summary
    before: Summary | None = None
    peek: bool = False  # Only say whether it can be undone.


class Merge(Change, tag="merge"):
    stream: str
    summary: Summary


# Estimates


class Read(Request):
    """A question about one stream, as of the time `at`, and under `prior` in place of its own."""

    stream: str
    at: float | None = None
    prior: Prior | None = None


class Mle(Read, tag="mle"):
    pass


class Map(Read, tag="map"):
    pass


class GetPosterior(Read, tag="posterior"):
    pass


class Query(Read, tag="query"):
    level: Level = 0.95


class LogLikelihood(Request, tag="log_likelihood"):
    stream: str
    params: dict[str, Any]
    at: float | None = None


class GetSummary(Request, tag="summary"):
    stream: str


class Table(Request, tag="table"):
    pattern: Pattern = "*"
    fields: list[str] | None = None
    level: Level = 0.95
    at: float | None = None


class Combine(Request, tag="combine"):
    pattern: Pattern
    level: Level = 0.95
    at: float | None = None
    prior: Prior | None = None


# Predictions and decisions


class Predict(Read, tag="predict"):
    value: Any = None
    level: Level = 0.95
    quantiles: Annotated[list[Level], Meta(max_length=1000)] = []
    trials: float | None = None
    exposure: float | None = None
    features: Any = None


class Probability(Read, tag="probability"):
    parameter: str | None = None
    above: float | None = None
    below: float | None = None


class Evidence(Read, tag="evidence"):
    pass


class LogBayesFactor(Request, tag="log_bayes_factor"):
    stream: str
    favoured: Prior
    against: Prior | None = None
    at: float | None = None


class Sample(Read, tag="sample"):
    n: Size = 1
    seed: Counter | None = None


class Compare(Request, tag="compare"):
    streams: Pattern
    parameter: str | None = None
    best: Literal["max", "min"] = "max"
    baseline: str | None = None
    level: Annotated[float, Meta(gt=0, le=0.9999)] = 0.95
    at: float | None = None


class Choose(Request, tag="choose"):
    streams: Pattern
    parameter: str | None = None
    best: Literal["max", "min"] = "max"
    n: Size | None = None
    seed: Counter | None = None
    at: float | None = None


class Classify(Request, tag="classify"):
    streams: Pattern
    value: Any
    priors: dict[str, Annotated[float, Meta(ge=0)]] | None = None
    trials: float | None = None
    exposure: float | None = None
    features: Any = None
    at: float | None = None


class Pool(Request, tag="pool"):
    pattern: Pattern
    method: Literal["empirical", "full"] = "empirical"
    level: Level = 0.95
    hyperprior: dict[str, Any] | None = None
    at: float | None = None


class Mcmc(Request, tag="mcmc"):
    stream: str
    priors: dict[str, Any]
    draws: Annotated[int, Meta(ge=100, le=400_000)] = 20_000
    seed: Counter = 0
    level: Level = 0.95
    at: float | None = None


# Monitoring, and the dashboard


class QueryMany(Request, tag="query_many"):
    streams: Annotated[list[str], Meta(max_length=1000)]


class Alerts(Request, tag="alerts"):
    stream: str | None = None


class Overview(Request, tag="overview"):
    pattern: Pattern = "*"
    limit: Annotated[int, Meta(ge=0, le=10_000)] = 100
    level: Level = 0.95


class Browse(Request, tag="browse"):
    search: Annotated[str, Meta(max_length=250)] = ""
    sort: Literal["stream", "model", "count", "estimate"] = "stream"
    descending: bool = False
    offset: Annotated[int, Meta(ge=0, le=1 << 31)] = 0
    limit: Annotated[int, Meta(ge=0, le=200)] = 50


class Density(Request, tag="density"):
    streams: Annotated[list[str], Meta(min_length=1, max_length=12)]
    parameter: str | None = None


class History(Request, tag="history"):
    stream: str
    parameter: str | None = None
    level: Level = 0.95


class Preview(Request, tag="preview"):
    streams: Annotated[list[str], Meta(max_length=10_000)]


class Status(Request, tag="status"):
    pass


# Backup and restore


class Backup(Request, tag="backup"):
    """Without `copy`, freezes a copy of the state; with it, fetches one piece of that copy."""

    copy: str | None = None
    piece: Counter = 0
    partition: Counter | None = None  # On a cluster, copies only this one, since all of them may not fit one daemon.


class Configured(NamedTuple):
    """What `configure` said about streams that are yet to come."""

    pattern: str
    changes: dict[str, Any]


class Load(Change, tag="load"):
    """With "continue", the batch holds more labels of the one stream that the last batch began."""

    parcel: Any = None  # A packed stream batch.
    existing: Literal["refuse", "replace", "continue"] = "refuse"
    configured: list[Configured] = []
