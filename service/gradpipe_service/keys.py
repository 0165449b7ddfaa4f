"""API keys."""

import base64
import hashlib
import hmac

from pydantic import SecretStr


class Keys:
    def __init__(self, keys: list[SecretStr]) -> None:
        self._digests = [_digest(key.get_secret_value().encode()) for key in keys]

    def admit(self, authorization: bytes) -> bool:
        """Compares digests, and all of them, so that the time taken says nothing of any key or its length."""
        if not self._digests:
            return True
        offered = _digest(_offered_key(authorization))
        return sum(hmac.compare_digest(offered, digest) for digest in self._digests) > 0


def _offered_key(authorization: bytes) -> bytes:
    match authorization.split(maxsplit=1):
        case [scheme, key] if scheme.lower() == b"bearer":
            return key
        case [scheme, login] if scheme.lower() == b"basic":  # All that UM-Bridge's clients can send.
            try:
                return base64.b64decode(login).partition(b":")[2]
            except ValueError:
                return b""
    return b""


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
