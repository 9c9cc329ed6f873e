"""The keys that have been made. Only their digests are kept."""

import hmac
import re
import secrets
from collections.abc import Callable
from hashlib import sha256

from msgspec import Struct

from leasebus.model.errors import NotFound, invalid
from leasebus.model.fields import check_queue_name, encode_text
from leasebus.model.keys import Grant, Key, KeyAction, KeyExists, KeyRequest, NewKey
from leasebus.model.limits import MAX_ID_BYTES, MAX_NAME_BYTES
from leasebus.model.times import to_datetime
from leasebus.queues import Queues

_PREFIX = "lbk_"  # lets a secret scanner recognise one
_QUEUE_PATTERN = re.compile(r"[A-Za-z0-9*][A-Za-z0-9_.:*-]{0,63}")


class KeyRecord(Struct, frozen=True):
    serial: int  # tells it from an earlier key of the same name
    digest: bytes
    grants: list[Grant]
    created_at: int
    access_key_digest: bytes | None = None  # of its `aws_access_key_id`


def digest(key: bytes) -> bytes:
    """A key is 192 random bits, so a slow or salted hash would add nothing."""
    return sha256(key).digest()


class Keyring:
    def __init__(self, queues: Queues, on_change: Callable[[str, KeyRecord | None], None]) -> None:
        self._queues = queues
        self._records = queues.definitions.collection("key", KeyRecord)
        self._records.listeners.append(on_change)

    async def create(self, request: KeyRequest) -> NewKey:
        name = check_queue_name(request.name, field="name")
        for index, grant in enumerate(request.grants):
            _check(grant, f"grants[{index}]")
        key, now = _PREFIX + secrets.token_hex(24), await self._queues.now()
        access_key_id = b"LBK" + secrets.token_hex(20).upper().encode() if request.sqs else None

        def add(existing: KeyRecord | None, serial: int) -> KeyRecord:
            if existing:
                raise KeyExists(
                    f"There is already a key {name!r}, and it cannot be shown again. Revoke it, or choose another name."
                )
            return KeyRecord(serial, digest(key.encode()), request.grants, now, access_key_id and digest(access_key_id))

        await self._records.change(name, add)
        made = NewKey(name, request.grants, to_datetime(now), key)
        if access_key_id:
            made.aws_access_key_id = access_key_id.decode()
            made.aws_secret_access_key = self.secret_access_key(access_key_id).decode()
        return made

    def secret_access_key(self, access_key_id: bytes) -> bytes:
        """Checking a signature takes the secret itself, so a digest of it would not do.

        It is derived from two things that are never stored together: the database's secret, and the id.
        """
        return hmac.digest(self._queues.secret, b"sqs " + access_key_id, "sha256").hex()[:40].encode()

    async def revoke(self, name: str) -> None:
        if not await self._records.remove(check_queue_name(name, field="name")):
            raise _missing()

    def get(self, name: str) -> Key:
        if name in self._records.items:
            return self._describe(name)
        raise _missing()

    def all(self) -> list[Key]:
        return [self._describe(name) for name in sorted(self._records.items)]

    def _describe(self, name: str) -> Key:
        record = self._records.items[name]
        return Key(name, record.grants, to_datetime(record.created_at))


def _check(grant: Grant, path: str) -> None:
    for index, pattern in enumerate(grant.queues or ()):
        if not _QUEUE_PATTERN.fullmatch(pattern):
            raise invalid(path, f"queues[{index}]", "must be a queue name, in which `*` may stand for any text.")
    for index, pattern in enumerate(grant.names or ()):
        encode_text(pattern, MAX_NAME_BYTES, path, f"names[{index}]")
    for index, pattern in enumerate(grant.flows or ()):
        encode_text(pattern, MAX_ID_BYTES, path, f"flows[{index}]")
    # Whoever wrote this believes that the key is confined, and it could make itself any other key.
    if KeyAction.ADMIN in grant.actions and any(
        each not in (None, ["*"]) for each in (grant.queues, grant.names, grant.flows)
    ):
        raise invalid(path, "actions", "holds `admin`, which patterns cannot narrow. Name the other actions instead.")


def _missing() -> NotFound:
    # The name is not repeated: it is easy to give the key itself by mistake.
    return NotFound("There is no key of that name. `GET /keys` lists them; case matters.")
