"""Checking AWS Signature Version 4.

The libraries that verify one are little kept, and botocore, which only signs, would cost more than the call itself.
"""

import hmac
import re
import time
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct
from starlette.types import Scope

from leasebus.api.access import Caller
from leasebus.api.call import Call

from .errors import ErrorType, SqsError

MAX_SKEW_SECONDS = 15 * 60

_DIGEST_LENGTH = 64
_CREDENTIAL = re.compile(
    rb"AWS4-HMAC-SHA256 +Credential=([^/, ]{1,128})/(\d{8}/[^/, ]{0,64}/sqs/aws4_request), *"
    rb"SignedHeaders=([\w;.-]{1,2000}), *Signature="
)
_TIME = re.compile(rb"\d{8}T\d{6}Z")
_MUST_BE_SIGNED = {b"host", b"x-amz-target"}  # or one request could be replayed elsewhere, or as another action


class _Credential(NamedTuple):
    """The Authorization header up to its digest. A client repeats it all day, so it is parsed once."""

    access_key_id: bytes
    scope: bytes
    names: list[bytes]  # of the signed headers
    template: bytes  # of the canonical request: the path, each header's value, and the body's hash


class Signature(Struct, gc=False):
    """What a request claims. Until it has been verified, nothing may be done for `caller`."""

    caller: Caller
    secret: bytes
    credential: _Credential
    signed_at: bytes
    digest: bytes

    @classmethod
    def of(cls, call: Call) -> "Signature":
        """Refuses whatever can be refused before the body is read."""
        header, signed_at = call.headers.get(b"authorization"), call.headers.get(b"x-amz-date", b"")
        if not header:
            raise SqsError(
                ErrorType.MissingAuthenticationToken,
                "The request is not signed. Use the credentials of a key that was made with `sqs: true`.",
            )
        credential = _credential(header[:-_DIGEST_LENGTH])
        if abs(time.time() - _seconds(signed_at, credential.scope)) > MAX_SKEW_SECONDS:
            raise SqsError(
                ErrorType.RequestExpired,
                f"The request was signed at {signed_at.decode()}, over 15 minutes from now. Check both clocks.",
            )
        caller, secret = call.services.access.signer(credential.access_key_id)
        return cls(caller, secret, credential, signed_at, header[-_DIGEST_LENGTH:])

    def verify(self, call: Call, body: bytes) -> None:
        scope, headers, credential = call.scope, call.headers, self.credential
        if len(headers) != len(scope["headers"]):  # a repeated header is signed as a list
            headers = {}
            for name, value in scope["headers"]:
                headers[name] = headers[name] + b"," + value if name in headers else value
        values = [b" ".join(headers.get(name, b"").split()) for name in credential.names]
        request = credential.template % (_path(scope), *values, _hash(body))
        mac = _signer(self.secret, credential.scope).copy()
        mac.update(b"AWS4-HMAC-SHA256\n%b\n%b\n%b" % (self.signed_at, credential.scope, _hash(request)))
        if not hmac.compare_digest(mac.hexdigest().encode(), self.digest):
            raise SqsError(
                ErrorType.SignatureDoesNotMatch,
                "The signature is wrong. Check the secret access key, and that no proxy changes the Host or the path.",
            )


def _hash(content: bytes) -> bytes:
    return sha256(content).hexdigest().encode()


def _path(scope: Scope) -> bytes:
    return _canonical_path(scope.get("root_path", ""), scope.get("raw_path") or quote(scope["path"]).encode())


@lru_cache(maxsize=256)
def _canonical_path(prefix: str, sent: bytes) -> bytes:
    """The path that the client signed includes any prefix that a proxy has cut off. It is encoded a second time."""
    encoded = quote(prefix.rstrip("/")).encode()
    return quote(sent if sent.startswith(encoded) else encoded + sent).encode()


@lru_cache(maxsize=1024)
def _credential(text: bytes) -> _Credential:
    if not (parts := _CREDENTIAL.fullmatch(text)):
        raise _incomplete("It needs a version 4 signature for the service `sqs`.")
    names = parts[3].split(b";")
    if not _MUST_BE_SIGNED.issubset(names) or len(set(names)) < len(names):
        raise _incomplete("SignedHeaders must include `host` and `x-amz-target`, and name no header twice.")
    lines = b"".join(name + b":%b\n" for name in names)
    return _Credential(parts[1], parts[2], names, b"POST\n%b\n\n" + lines + b"\n" + parts[3] + b"\n%b")


@lru_cache(maxsize=256)
def _seconds(signed_at: bytes, credential_scope: bytes) -> float:
    with suppress(ValueError):
        if _TIME.fullmatch(signed_at) and signed_at[:8] == credential_scope[:8]:
            return datetime.fromisoformat(signed_at.decode()).timestamp()
    raise _incomplete("X-Amz-Date must be a time such as 20270102T170900Z, on the credential's day.")


@lru_cache(maxsize=1024)
def _signer(secret: bytes, credential_scope: bytes) -> hmac.HMAC:
    key = b"AWS4" + secret
    for part in credential_scope.split(b"/"):
        key = hmac.digest(key, part, "sha256")
    return hmac.new(key, digestmod="sha256")


def _incomplete(remedy: str) -> SqsError:
    return SqsError(ErrorType.IncompleteSignature, f"The request's signature is incomplete. {remedy}")
