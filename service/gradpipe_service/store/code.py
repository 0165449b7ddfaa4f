"""Compiled code that machines share through the store.

code/KEY     an HMAC and the artifact. KEY covers the pipeline, the variant, the processor and every version

The code is executed, so being able to write to the store must not be enough to supply it.
"""

import hashlib
import hmac
from contextlib import suppress

from pydantic import SecretStr

from gradpipe.errors import Error
from gradpipe_service.store.blobs import Blobs

FOLDER = "code"
SIGNATURE_BYTES = hashlib.sha256().digest_size


class SharedCode:
    """Only a cache: what can't be fetched, or isn't signed with the secret, is compiled again."""

    def __init__(self, blobs: Blobs, secret: SecretStr) -> None:
        self._blobs = blobs
        self._secret = secret.get_secret_value().encode()

    def get(self, key: str) -> bytes | None:
        with suppress(Error):
            entry = bytes(self._blobs.get(f"{FOLDER}/{key}") or b"")
            signature, artifact = entry[:SIGNATURE_BYTES], entry[SIGNATURE_BYTES:]
            if hmac.compare_digest(signature, self._sign(key, artifact)):
                return artifact
        return None

    def put(self, key: str, artifact: bytes) -> None:
        with suppress(Error):
            self._blobs.put(f"{FOLDER}/{key}", self._sign(key, artifact) + artifact)

    def _sign(self, key: str, artifact: bytes) -> bytes:
        return hmac.digest(self._secret, key.encode() + artifact, "sha256")
