"""Checking AWS Signature Version 4.

The libraries that verify one are little kept, and botocore, which only signs, would cost more than the call itself.
"""

import hmac
import re
import time
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote

from starlette.types import Scope

from leasebus.api.access import Caller
from leasebus.api.call import Call

from .errors import ErrorType, SqsError

MAX_SKEW_SECONDS = 15 * 60

_AUTHORIZATION = re.compile(
    rb"AWS4-HMAC-SHA256 +Credential=([^/, ]{1,128})/(\d{8}/[^/, ]{0,64}/sqs/aws4_request), *"
    rb"SignedHeaders=([^, ]{1,2000}), *Signature=([0-9a-f]{64})"
)
_TIME = re.compile(rb"\d{8}T\d{6}Z")
_MUST_BE_SIGNED = {b"host", b"x-amz-target"}  # or one request could be replayed elsewhere, or as another action


class Signature(NamedTuple):
    """What a request claims. Until it has been verified, nothing may be done for `caller`."""

    caller: Caller
    secret: bytes
    credential_scope: bytes
    signed_headers: bytes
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
        parts = _AUTHORIZATION.fullmatch(header)
        if not parts or not signed_at.startswith(parts[2][:8]):
            raise _incomplete("It needs a version 4 signature for the service `sqs`, and the X-Amz-Date of that.")
        if abs(time.time() - _seconds(signed_at)) > MAX_SKEW_SECONDS:
            raise SqsError(
                ErrorType.RequestExpired,
                f"The request was signed at {signed_at.decode()}, over 15 minutes from now. Check both clocks.",
            )
        return cls(*call.services.access.signer(parts[1]), parts[2], parts[3], signed_at, parts[4])

    def verify(self, call: Call, body: bytes) -> None:
        scope, headers = call.scope, call.headers
        if len(headers) != len(scope["headers"]):  # a repeated header is signed as a list
            headers = {}
            for name, value in scope["headers"]:
                headers[name] = headers[name] + b"," + value if name in headers else value
        lines = [b"%b:%b\n" % (n, b" ".join(headers.get(n, b"").split())) for n in _names(self.signed_headers)]
        request = b"POST\n%b\n\n%b\n%b\n%b" % (_path(scope), b"".join(lines), self.signed_headers, _hash(body))
        text = b"AWS4-HMAC-SHA256\n%b\n%b\n%b" % (self.signed_at, self.credential_scope, _hash(request))
        expected = hmac.digest(_signing_key(self.secret, self.credential_scope), text, "sha256")
        if not hmac.compare_digest(expected.hex().encode(), self.digest):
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


@lru_cache(maxsize=64)
def _names(signed_headers: bytes) -> list[bytes]:
    names = signed_headers.split(b";")
    if not _MUST_BE_SIGNED.issubset(names) or len(set(names)) < len(names):
        raise _incomplete("SignedHeaders must include `host` and `x-amz-target`, and name no header twice.")
    return names


@lru_cache(maxsize=64)
def _seconds(signed_at: bytes) -> float:
    try:
        if _TIME.fullmatch(signed_at):
            return datetime.fromisoformat(signed_at.decode()).timestamp()
    except ValueError:
        pass
    raise _incomplete("X-Amz-Date must be a time such as 20270102T170900Z.")


@lru_cache(maxsize=1024)
def _signing_key(secret: bytes, credential_scope: bytes) -> bytes:
    key = b"AWS4" + secret
    for part in credential_scope.split(b"/"):
        key = hmac.digest(key, part, "sha256")
    return key


def _incomplete(remedy: str) -> SqsError:
    return SqsError(ErrorType.IncompleteSignature, f"The request's signature is incomplete. {remedy}")
