"""What each type of transport is configured with."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from msgspec import Meta
from sqlalchemy import URL

from leasebus.model import fields
from leasebus.model.errors import InvalidRequest, StartupError, invalid
from leasebus.model.limits import MAX_NAME_BYTES
from leasebus.model.outbox import REFUSED_QUEUE
from leasebus.model.states import Kind
from leasebus.model.transport import Direction, TransportType
from leasebus.queues.outbox import parse_url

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


def unusable_url(path: str, error: StartupError) -> InvalidRequest:
    return invalid(path, "url", f"cannot be used. {error}")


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
