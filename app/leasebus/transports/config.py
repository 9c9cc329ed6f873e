"""The `[transports.NAME]` tables of the configuration file, checked."""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from dataclasses import fields as keys_of
from typing import Annotated, Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Meta
from sqlalchemy import URL

from leasebus.model import fields, raw_json
from leasebus.model.errors import InvalidRequest, StartupError, invalid, join_path
from leasebus.model.limits import MAX_NAME_BYTES
from leasebus.model.outbox import REFUSED_QUEUE
from leasebus.model.states import Kind
from leasebus.model.transport import Direction, TransportType
from leasebus.queues.outbox import parse_url

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_HEADER_NAME = re.compile(r"(?!(ce|webhook|content)-)[\w!#$%&'*+.^`|~-]+", re.ASCII | re.IGNORECASE)
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")
_SECRET_OPTION = re.compile(r"password|secret|passphrase|key\.pem")
_MIN_SECRET_BYTES = 24

_Text = Annotated[str, Meta(min_length=1)]
_AmqpName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_ .:@#,/+-]{0,127}\Z")]  # what the client library will send
_Topic = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,249}\Z")]


# Dataclasses, because a struct cannot inherit fields from two bases. They have no repr, which would show secrets.
@dataclass(kw_only=True, repr=False)
class Transport:
    type: TransportType
    direction: Direction = Direction.OUTBOUND
    timeout_seconds: Annotated[float, Meta(ge=0.1, le=3600)] = 30

    @property
    def remote(self) -> str:
        """The other side, fit to be shown."""
        raise NotImplementedError

    @property
    def secrets(self) -> list[str]:
        """Text that must reach no log, reason or answer."""
        raise NotImplementedError

    def check(self, path: str) -> None:
        """Raise for what the types cannot say."""


@dataclass(kw_only=True, repr=False)
class Outbound(Transport):
    queue: str

    def check(self, path: str) -> None:
        fields.check_queue_name(self.queue, path)


@dataclass(kw_only=True, repr=False)
class Inbound(Transport):
    refused_queue: str = ""

    def check(self, path: str) -> None:
        fields.check_queue_name(self.refused_queue, path, "refused_queue")


@dataclass(kw_only=True, repr=False)
class Outbox(Inbound):
    url: str
    direction: Direction = Direction.INBOUND
    refused_queue: str = REFUSED_QUEUE

    @property
    def remote(self) -> str:
        url = parse_url(self.url)
        return str(URL.create(url.drivername, host=url.host, port=url.port, database=url.database))

    @property
    def secrets(self) -> list[str]:
        password = parse_url(self.url).password
        return [password] if password else []

    def check(self, path: str) -> None:
        super().check(path)
        try:
            parse_url(self.url)
        except StartupError as error:
            raise unusable_url(path, error) from None


@dataclass(kw_only=True, repr=False)
class BrokerIn(Inbound):
    queue: str | None = None
    name: str | None = None
    version: fields.Version = 1
    kind: Kind = Kind.COMMAND
    metadata_headers: tuple[str, ...] = ()

    def check(self, path: str) -> None:
        super().check(path)
        if self.queue is not None:
            fields.check_queue_name(self.queue, path)
        if self.refused_queue == self.queue:
            raise invalid(path, "refused_queue", "must differ from `queue`.")
        if self.name is not None:
            fields.encode_text(self.name, MAX_NAME_BYTES, path, "name")


@dataclass(kw_only=True, repr=False)
class Webhook(Outbound):
    url: str
    secret: str | Annotated[list[str], Meta(min_length=1)]
    headers: dict[str, str] = field(default_factory=dict)
    concurrency: Annotated[int, Meta(ge=1, le=256)] = 16

    @property
    def remote(self) -> str:
        return _origin(self.url)  # many webhooks carry their token in the path

    @property
    def secrets(self) -> list[str]:
        url = urlsplit(self.url)
        credentials = (value.split()[-1] for value in self.headers.values())
        values = (value for _, value in parse_qsl(url.query))
        return [url.path, url.query, *values, *_basic_credentials(url), *self._encoded_keys, *credentials]

    @property
    def keys(self) -> list[bytes]:
        return [b64decode(key, validate=True) for key in self._encoded_keys]

    @property
    def _encoded_keys(self) -> list[str]:
        secrets = [self.secret] if isinstance(self.secret, str) else self.secret
        return [secret.strip().removeprefix("whsec_") for secret in secrets]

    def check(self, path: str) -> None:
        super().check(path)
        _check_url(self.url, path, "http", "https")
        try:
            usable = min(map(len, self.keys)) >= _MIN_SECRET_BYTES
        except ValueError:
            usable = False
        if not usable:
            complaint = f"must be `whsec_` and at least {_MIN_SECRET_BYTES} bytes in base64."
            raise invalid(path, "secret", f"{complaint} Make one with: echo whsec_$(openssl rand -base64 32)")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise invalid(path, f"headers.{name}", "is not a header's name, or is one that Leasebus sets.")
            if not _HEADER_VALUE.fullmatch(value):
                raise invalid(path, f"headers.{name}", "must be one line of ASCII, without spaces around it.")


@dataclass(kw_only=True, repr=False)
class _Rabbit(Transport):
    url: str

    @property
    def secrets(self) -> list[str]:
        return _password(urlsplit(self.url))

    def check(self, path: str) -> None:
        super().check(path)
        _check_url(self.url, path, "amqp", "amqps")


@dataclass(kw_only=True, repr=False)
class RabbitOut(_Rabbit, Outbound):
    exchange: _AmqpName
    routing_key: str | None = None

    @property
    def remote(self) -> str:
        return f"{_origin(self.url)} exchange {self.exchange or '(default)'}"

    def check(self, path: str) -> None:
        super().check(path)
        if self.routing_key:
            fields.encode_text(self.routing_key, MAX_NAME_BYTES, path, "routing_key")


@dataclass(kw_only=True, repr=False)
class RabbitIn(_Rabbit, BrokerIn):
    source: Annotated[_AmqpName, Meta(min_length=1)]
    prefetch: Annotated[int, Meta(ge=1, le=65535)] = 1000

    @property
    def remote(self) -> str:
        return f"{_origin(self.url)} queue {self.source}"


@dataclass(kw_only=True, repr=False)
class _Kafka(Transport):
    brokers: _Text
    topic: _Topic
    options: dict[str, str | int | float | bool] = field(default_factory=dict)

    @property
    def remote(self) -> str:
        return f"{self.brokers} topic {self.topic}"

    @property
    def secrets(self) -> list[str]:
        return [str(value) for name, value in self.options.items() if _SECRET_OPTION.search(name)]


@dataclass(kw_only=True, repr=False)
class KafkaOut(_Kafka, Outbound):
    pass


@dataclass(kw_only=True, repr=False)
class KafkaIn(_Kafka, BrokerIn):
    consumer_group: _Text


# The first direction of each type is its default.
_SHAPES: dict[TransportType, dict[Direction, type[Outbound | Inbound]]] = {
    TransportType.WEBHOOK: {Direction.OUTBOUND: Webhook},
    TransportType.RABBITMQ: {Direction.OUTBOUND: RabbitOut, Direction.INBOUND: RabbitIn},
    TransportType.KAFKA: {Direction.OUTBOUND: KafkaOut, Direction.INBOUND: KafkaIn},
    TransportType.OUTBOX: {Direction.INBOUND: Outbox},
}


def read(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Outbound | Inbound]:
    """Errors name the key at fault, and never a value that may be secret."""
    try:
        transports = {name: _read_one(name, table) for name, table in tables.items()}
        _check_together(transports)
    except InvalidRequest as error:
        raise mistake(error) from None
    return transports


def mistake(error: InvalidRequest) -> StartupError:
    return StartupError(f"A transport is set up wrongly: {error.detail}")


def unusable_url(path: str, error: StartupError) -> InvalidRequest:
    return invalid(path, "url", f"cannot be used. {error}")


def _read_one(name: str, table: Mapping[str, Any]) -> Outbound | Inbound:
    path = f"transports.{name}"
    if not _NAME.fullmatch(name):
        raise invalid(path, "", "must be named with 1 to 48 of A-Z a-z 0-9 _ - and start with a letter or digit.")
    table = _expand(table, path)
    if isinstance(options := table.get("options"), Mapping):
        table = {**table, "options": dict(_dotted(options))}
    if table.get("type") not in list(TransportType):
        raise invalid(path, "type", f"must be one of {', '.join(TransportType)}.")
    shapes = _SHAPES[table["type"]]
    directions = list(shapes)
    if (direction := table.get("direction", directions[0])) not in directions:
        raise invalid(path, "direction", f"must be {' or '.join(directions)} for the type {table['type']}.")
    shape = shapes[direction]
    if unknown := table.keys() - {key.name for key in keys_of(shape)}:
        raise invalid(path, min(unknown), "is not a known field. Check its spelling.")
    try:
        transport = msgspec.convert(table, shape, strict=False)  # a variable gives a number as text
    except msgspec.ValidationError as error:
        raise raw_json.explain(error, path) from None
    if isinstance(transport, Inbound):
        transport.refused_queue = transport.refused_queue or f"{name}.refused"
    transport.check(path)
    return transport


def _check_together(transports: Mapping[str, Outbound | Inbound]) -> None:
    emptied_by: dict[str, str] = {}
    for name, transport in transports.items():
        if isinstance(transport, Outbound) and emptied_by.setdefault(transport.queue, name) != name:
            raise invalid(
                f"transports.{name}",
                "queue",
                f"is also the queue of `{emptied_by[transport.queue]}`, so each would get only some of its messages. "
                "Give each a queue of its own, and route events to both.",
            )
    for name, transport in transports.items():
        other = emptied_by.get(transport.refused_queue) if isinstance(transport, BrokerIn) else None
        if other and transports[other].type is not TransportType.WEBHOOK:
            complaint = f"is the queue of `{other}`, so a refused message could come in again. Choose another."
            raise invalid(f"transports.{name}", "refused_queue", complaint)
    read_by: dict[URL, str] = {}
    for name, transport in transports.items():
        if isinstance(transport, Outbox) and (other := read_by.setdefault(parse_url(transport.url), name)) != name:
            raise invalid(f"transports.{name}", "url", f"is also the database of `{other}`. One transport is enough.")


def _expand(value: Any, path: str) -> Any:
    """Replace `${NAME}` from the environment. `$${NAME}` stands for the text itself."""

    def variable(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if not os.environ.get(match[2]):
            raise invalid(path, "", f"needs the environment variable {match[2]}, which is not set.")
        return os.environ[match[2]]

    match value:
        case str():
            return _VARIABLE.sub(variable, value)
        case list():
            return [_expand(item, path) for item in value]
        case Mapping():
            return {key: _expand(item, join_path(path, key)) for key, item in value.items()}
    return value


def _dotted(table: Mapping[str, Any], parent: str = "") -> Iterator[tuple[str, Any]]:
    """Kafka's option names hold dots, which TOML reads as nested tables unless they are quoted."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, join_path(parent, key))
        else:
            yield join_path(parent, key), value


def _check_url(text: str, path: str, plain: str, secure: str) -> None:
    try:
        url = urlsplit(text)
        usable = (
            url.scheme in (plain, secure) and url.hostname and url.port != 0 and text.isprintable() and " " not in text
        )
    except ValueError:
        usable = False
    if not usable:
        complaint = f"must be a URL that starts with {plain}:// or {secure}://. Percent-encode any password in it."
        raise invalid(path, "url", complaint)


def _origin(text: str) -> str:
    url = urlsplit(text)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def _password(url: SplitResult) -> list[str]:
    return [url.password, unquote(url.password)] if url.password else []


def _basic_credentials(url: SplitResult) -> list[str]:
    """Also as HTTP sends them. A user name without a password is a token."""
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if not user and not password:
        return []
    return [*(_password(url) or [user]), b64encode(f"{user}:{password}".encode()).decode()]
