"""A transport's health, and the wording of its errors."""

import logging
import time

from leasebus.model.transport import TransportHealth, TransportState

from .config import Inbound, Outbound

log = logging.getLogger("leasebus.transports")

OWN_OUTBOX = "leasebus.outbox"  # a configured transport cannot have this name

_MAX_ERROR_CHARACTERS = 1000
_MIN_SECRET_CHARACTERS = 4  # hiding a path of "/" would only garble the text
_QUIET_SECONDS = 10


def describe(error: BaseException | str) -> str:
    return str(error) or type(error).__name__


class Monitor:
    def __init__(self, name: str, config: Outbound | Inbound) -> None:
        self.name = name
        self.state = TransportState.STARTING
        self.relayed = 0
        self._config = config
        secrets = (secret for secret in config.secrets if len(secret) >= _MIN_SECRET_CHARACTERS)
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._since = time.monotonic()
        self._quiet_until = 0.0
        self._failures = 0
        self._outage: str | None = None
        self._failure: str | None = None

    def up(self) -> None:
        if self.state is not TransportState.UP:
            if self._outage or self.name != OWN_OUTBOX:  # nobody configured that one, so its start is no news
                log.info("Transport %s is up: %s", self.name, self._config.remote)
            self._enter(TransportState.UP)
            self._outage = None

    def down(self, cause: BaseException | str) -> None:
        self._outage = self.scrub(describe(cause))
        if self.state is not TransportState.DOWN:
            log.warning("Transport %s is down, and keeps trying: %r", self.name, self._outage)
            self._enter(TransportState.DOWN)

    def failed(self, reason: str, excerpt: str = "") -> str:
        """Count a message that did not get across. Returns the reason to store with the message.

        The `excerpt` may quote the payload, so it is stored but never logged: an erase cannot reach a log.
        """
        self._failures += 1
        self.warn(reason)
        return self.scrub(f"{reason.removesuffix('.')}: {excerpt}" if excerpt else reason)

    def warn(self, text: str) -> None:
        self._failure = self.scrub(text)
        if time.monotonic() >= self._quiet_until:  # one broken endpoint fails every message alike
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("Transport %s: %r", self.name, self._failure)

    def health(self) -> TransportHealth:
        return TransportHealth(
            name=self.name,
            type=self._config.type,
            direction=self._config.direction,
            queue=getattr(self._config, "queue", None),
            remote=self._config.remote,
            state=self.state,
            state_seconds=round(time.monotonic() - self._since, 3),
            relayed=self.relayed,
            failures=self._failures,
            error=self._outage or self._failure,
        )

    def _enter(self, state: TransportState) -> None:
        self.state, self._since = state, time.monotonic()

    def scrub(self, text: str) -> str:
        # The other side may repeat what we sent it, as a 404 page repeats the path.
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()
