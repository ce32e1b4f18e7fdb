"""The daemon's settings: flags, then CONJUGATED_* variables, then the TOML file."""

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
    code = "settings"


class Section(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Endpoints(Section):
    """In the order of their default ports."""

    commands: str | None = None
    push: str | None = None
    updates: str | None = None
    http: str | None = None


ZEROMQ_SOCKETS = ("commands", "push", "updates")
Token = Annotated[str, msgspec.Meta(pattern=r"^[!-~]{16,}$")]


class Http(Section):
    enabled: bool = True
    token: Token | None = None
    read_token: Token | None = None


class Metrics(Section):
    match: str = "*"
    streams: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 100
    level: Level = 0.95


class History(Section):
    megabytes: Annotated[int, msgspec.Meta(ge=0, le=1 << 20)] = 16


class StatsdRule(Section):
    match: str
    stream: str = "{name}"
    each: bool = False


class Statsd(Section):
    endpoint: Annotated[str, msgspec.Meta(pattern="^udp://")] | None = None
    seconds: Annotated[float, msgspec.Meta(ge=0.5)] = 1.0
    gauge_steps: bool = True
    rules: list[StatsdRule] = []


class Cluster(Section):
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
    key: str | None = None
    clients: str | None = None


class Limits(Section):
    megabytes: Count | None = None  # None stands for a share of the machine.
    streams: Count = Policy.most_streams
    labels: Count = Policy.most_labels
    producers: Count = 100_000


class Config(Section):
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
        return Policy(self.streams, self.auto_create, self.limits.streams, self.limits.labels, bool(self.alerts))

    def endpoint(self, socket: str) -> str:
        host = "127.0.0.1" if self.host == "localhost" else f"[{self.host}]" if ":" in self.host else self.host
        port = self.port + Endpoints.__struct_fields__.index(socket) if self.port else "*"
        return getattr(self.endpoints, socket) or f"tcp://{host}:{port}"


def is_local(endpoint: str) -> bool:
    scheme, _, address = endpoint.partition("://")
    try:
        return scheme == "ipc" or ipaddress.ip_address(address.rpartition(":")[0].strip("[]")).is_loopback
    except ValueError:
        return False


def load(file: Path | None, environment: Mapping[str, str], flags: Mapping[str, Any]) -> Config:
    config = _read(file) if file else Config()
    sections = {name: getattr(config, name) for name in config.__struct_fields__}
    sections = {"": config} | {f"{name}_": part for name, part in sections.items() if isinstance(part, Section)}
    for prefix, section in sections.items():
        for field in msgspec.structs.fields(section):
            variable, flag = f"CONJUGATED_{prefix}{field.name}".upper(), flags.get(prefix + field.name)
            source, value = (variable, environment.get(variable)) if flag is None else (f"--{field.name}", flag)
            if value not in (None, ""):
                value = str(value).split(",") if field.type == list[str] else value
                setattr(section, field.name, _convert(value, field.type, source, strict=False))
    _check(config)
    return config


def _convert(value: Any, shape: Any, source: object, strict: bool = True) -> Any:
    try:
        return msgspec.convert(value, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{source}: {str(error).replace('$.', '')}") from None


def read_toml(file: Path, shape: Any) -> Any:
    try:
        return _convert(tomllib.loads(file.read_text("utf-8-sig")), shape, file)
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read {file}: {error}") from None


def _read(file: Path) -> Config:
    config: Config = read_toml(file, Config)
    of_cluster = [(config.cluster, key) for key in ("credentials", "tls_ca", "tls_certificate", "tls_key")]
    for section, key in ((config, "data"), (config.security, "key"), (config.security, "clients"), *of_cluster):
        if path := getattr(section, key):
            setattr(section, key, str(file.parent / Path(path).expanduser()))
    return config


def _check(config: Config) -> None:
    for key in ("streams", "alerts", "changes"):
        for position, rule in enumerate(getattr(config, key)):
            try:
                _check_rule(rule)
            except ConjugatedError as error:
                raise SettingsError(f"{key}[{position}] (match = {rule.match!r}): {error}") from None
    if len({rule.name for rule in config.alerts}) < len(config.alerts):
        raise SettingsError("alerts: each needs a name of its own")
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
