"""The daemon's settings: a flag wins over a CONJUGATED_* variable, which wins over the TOML file.

Each table of the file is a `Section`, whose annotations give the types, ranges and defaults that msgspec checks. A
setting's variable is named after its place: `streams` in `[limits]` is CONJUGATED_LIMITS_STREAMS. What involves more
than one setting is checked at the end of `load`.
"""

import ipaddress
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs

from conjugated_client.protocol.errors import ConjugatedError
from conjugated_client.protocol.messages import Level

from .monitoring.rules import AlertRule, ChangeRule
from .streams.patterns import Glob
from .streams.rules import Policy, Rule
from .streams.specs import StreamSpec

Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 30)]


class SettingsError(ConjugatedError):
    """The daemon cannot start with these settings. The message says which one is wrong."""

    code = "settings"


class Section(msgspec.Struct, forbid_unknown_fields=True):
    """A table of a TOML file. An unknown key is an error, so that a typo does not pass unnoticed."""


class Endpoints(Section):
    """Addresses that replace those made from `host` and `port`. They are in the order of their default ports."""

    commands: str | None = None
    push: str | None = None
    updates: str | None = None
    http: str | None = None


ZEROMQ_SOCKETS = ("commands", "push", "updates")
Token = Annotated[str, msgspec.Meta(pattern=r"^[!-~]{16,}$")]  # Printable ASCII without spaces, to fit a header.


class Http(Section):
    """The HTTP server. `token` gives every right, and `read_token` only the right to read."""

    enabled: bool = True
    token: Token | None = None
    read_token: Token | None = None


class Metrics(Section):
    """Which streams /metrics shows, how many at most, and the level of their credible intervals."""

    match: str = "*"
    streams: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 100
    level: Level = 0.95


class History(Section):
    """The memory for the dashboard's charts."""

    megabytes: Annotated[int, msgspec.Meta(ge=0, le=1 << 20)] = 16


class StatsdRule(Section):
    """Names the stream of the metrics that match a glob. With `each`, every line of a counter is an observation."""

    match: str
    stream: str = "{name}"
    each: bool = False


class Statsd(Section):
    """The StatsD listener, which is off without an endpoint. Counters are totalled over intervals of `seconds`."""

    endpoint: Annotated[str, msgspec.Meta(pattern="^udp://")] | None = None
    seconds: Annotated[float, msgspec.Meta(ge=0.5)] = 1.0
    gauge_steps: bool = True
    rules: list[StatsdRule] = []


class Cluster(Section):
    """The NATS servers that a cluster's daemons share, and how they split the streams. No servers means no cluster."""

    servers: list[str] = []
    name: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]+$")] = "conjugated"
    node: str | None = None
    partitions: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 16
    holders: Annotated[int, msgspec.Meta(ge=1)] = 2
    replicas: Annotated[int, msgspec.Meta(ge=1, le=5)] = 3
    log_megabytes: Annotated[int, msgspec.Meta(ge=1)] = 256
    user: str | None = None
    password: str | None = None
    credentials: str | None = None
    tls_ca: str | None = None
    tls_certificate: str | None = None
    tls_key: str | None = None


class Security(Section):
    """The paths of the daemon's CURVE key, and of the file that lists its clients' keys and rights."""

    key: str | None = None
    clients: str | None = None


class Limits(Section):
    """The most memory, streams, labels of one stream, and remembered producers."""

    megabytes: Count | None = None  # None stands for a share of the machine.
    streams: Count = Policy.most_streams
    labels: Count = Policy.most_labels
    producers: Count = 100_000


class Config(Section):
    """All settings. Port 0 lets the system choose free ports."""

    data: str = msgspec.field(default_factory=lambda: platformdirs.user_data_dir("conjugated"))
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65532)] = 7410
    sync: Literal["disk", "os"] = "disk"
    auto_create: bool = True
    insecure: bool = False
    busy_poll: bool = True
    endpoints: Endpoints = msgspec.field(default_factory=Endpoints)
    security: Security = msgspec.field(default_factory=Security)
    limits: Limits = msgspec.field(default_factory=Limits)
    http: Http = msgspec.field(default_factory=Http)
    metrics: Metrics = msgspec.field(default_factory=Metrics)
    history: History = msgspec.field(default_factory=History)
    statsd: Statsd = msgspec.field(default_factory=Statsd)
    cluster: Cluster = msgspec.field(default_factory=Cluster)
    streams: list[Rule] = []
    alerts: list[AlertRule] = []
    changes: list[ChangeRule] = []

    @property
    def policy(self) -> Policy:
        """The settings that decide whether and how a new stream is made."""
        return Policy(self.streams, self.auto_create, self.limits.streams, self.limits.labels, bool(self.alerts))

    def endpoint(self, socket: str) -> str:
        """Where one of the sockets in `Endpoints` listens."""
        given: str | None = getattr(self.endpoints, socket)
        if given:
            return given
        host = self.host
        if host == "localhost":  # ZeroMQ binds to addresses, and not to names.
            host = "127.0.0.1"
        elif ":" in host:  # An IPv6 address.
            host = f"[{host}]"
        if not self.port:
            return f"tcp://{host}:*"
        offset = Endpoints.__struct_fields__.index(socket)
        return f"tcp://{host}:{self.port + offset}"


def is_local(endpoint: str) -> bool:
    """Whether only this machine can reach an endpoint. A host name or a wildcard does not count as local."""
    scheme, _, address = endpoint.partition("://")
    if scheme == "ipc":
        return True
    host, _, _ = address.rpartition(":")
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def load(file: Path | None, environment: Mapping[str, str], flags: Mapping[str, Any]) -> Config:
    """Reads the settings from all three sources, and checks them. Raises `SettingsError` if any is wrong."""
    config = _read(file) if file else Config()
    sections: dict[str, Section] = {"": config}  # By the prefix of their flags and variables.
    for name in config.__struct_fields__:
        part = getattr(config, name)
        if isinstance(part, Section):
            sections[f"{name}_"] = part
    for prefix, section in sections.items():
        _override(section, prefix, environment, flags)
    _check_rules(config)
    _check_endpoints(config)
    return config


def _override(section: Section, prefix: str, environment: Mapping[str, str], flags: Mapping[str, Any]) -> None:
    """Replaces each of a section's settings for which there is a flag or a variable."""
    for field in msgspec.structs.fields(section):
        source = f"--{field.name}"
        value = flags.get(prefix + field.name)
        if value is None:
            source = f"CONJUGATED_{prefix}{field.name}".upper()
            value = environment.get(source)
        if value in (None, ""):
            continue
        if field.type == list[str]:
            value = str(value).split(",")
        setattr(section, field.name, _convert(value, field.type, source, strict=False))


def _convert(value: Any, shape: Any, source: object, strict: bool = True) -> Any:
    """Checks a value against a type. Unless `strict`, text may stand for a number or a boolean."""
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        cause = str(error).replace("$.", "")  # msgspec writes a key's path as $.limits.streams.
        raise SettingsError(f"{source}: {cause}") from None


def read_toml(file: Path, shape: Any) -> Any:
    """Reads a TOML file as the `Section` type `shape`."""
    try:
        text = file.read_text("utf-8-sig")  # Some editors start a file with a byte order mark.
        return _convert(tomllib.loads(text), shape, file)
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read {file}: {error}") from None


def _read(file: Path) -> Config:
    """Reads the settings file. The paths in it are taken from its own folder, wherever the daemon is started."""
    config: Config = read_toml(file, Config)
    path_settings = [
        (config, ["data"]),
        (config.security, ["key", "clients"]),
        (config.cluster, ["credentials", "tls_ca", "tls_certificate", "tls_key"]),
    ]
    for section, keys in path_settings:
        for key in keys:
            if path := getattr(section, key):
                setattr(section, key, str(file.parent / Path(path).expanduser()))
    return config


def _check_rules(config: Config) -> None:
    for key in ("streams", "alerts", "changes"):
        for position, rule in enumerate(getattr(config, key)):
            try:
                _check_rule(rule)
            except ConjugatedError as error:
                raise SettingsError(f"{key}[{position}] (match = {rule.match!r}): {error}") from None
    if len({rule.name for rule in config.alerts}) < len(config.alerts):
        raise SettingsError("alerts: each needs a name of its own")


def _check_endpoints(config: Config) -> None:
    """Refuses malformed endpoints, and any that other machines could use without a key, unless that was asked for."""
    if config.statsd.endpoint and not (is_local(config.statsd.endpoint) or config.insecure):
        raise SettingsError(
            "statsd.endpoint can be reached from other machines, and StatsD has no keys: pass --insecure"
        )
    if not config.endpoint("http").startswith("tcp://"):
        raise SettingsError(f"endpoints.http must be tcp://HOST:PORT; got {config.endpoints.http!r}")
    if bool(config.security.key) != bool(config.security.clients):
        raise SettingsError("security.key and security.clients go together: set both, or neither")
    for socket in ZEROMQ_SOCKETS:
        endpoint = config.endpoint(socket)
        if not endpoint.startswith(("tcp://", "ipc://")):
            raise SettingsError(f"endpoints.{socket} must start with tcp:// or ipc://; got {endpoint!r}")
        if not (is_local(endpoint) or config.security.key or config.insecure):
            raise SettingsError(
                f"{endpoint} can be reached from other machines: set security.key and security.clients "
                "(see `conjugated keygen`), or pass --insecure to let anyone read, write and delete"
            )


def _check_rule(rule: Rule | AlertRule | ChangeRule) -> None:
    """Builds what the rule describes and throws it away, so that a mistake shows at the start."""
    Glob(rule.match)
    if isinstance(rule, AlertRule):
        rule.condition()
    if not isinstance(rule, Rule):
        return
    settings = rule.settings
    if settings.model is None:  # The first value decides, so only what suits any number may be set.
        if settings.prior is not None:
            raise SettingsError("a prior needs a model")
        settings.model = "normal"
    StreamSpec(settings)
