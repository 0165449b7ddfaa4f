"""API keys, and what each may do."""

import base64
import hashlib
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import structlog
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from gradpipe.errors import Error, pointer_to
from gradpipe_service.settings import Settings

Role = Literal["run", "write"]
DEFAULT_SPACE = "default"
SPACE_NAME = re.compile("[a-z0-9][a-z0-9_-]{0,62}")  # A folder's name, also where file systems ignore case.

log = structlog.get_logger()


@dataclass(frozen=True)
class Key:
    sha256: str
    space: str = DEFAULT_SPACE
    role: Role = "write"

    @property
    def id(self) -> str:
        """Says in the log and in the store which key acted."""
        return self.sha256[:16]


NO_KEY_NEEDED = Key("")


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sha256: Annotated[str, StringConstraints(to_lower=True, pattern="^[0-9a-fA-F]{64}$")]
    space: Annotated[str, StringConstraints(pattern=f"^{SPACE_NAME.pattern}$")]
    role: Role


class KeysFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    keys: list[Entry] = []


class Keys:
    def __init__(self, settings: Settings) -> None:
        self._is_open = not settings.needs_a_key
        self._own = {key.sha256: key for key in (Key(sha256(each.get_secret_value())) for each in settings.api_keys)}
        self._path = settings.keys_file
        self._stamp = _stamp(self._path)
        self._filed = read_keys(self._path) if self._path else {}

    def find(self, authorization: bytes) -> Key | None:
        """Only digests are compared, so the time taken says nothing that leads to a key."""
        if self._is_open:
            return NO_KEY_NEEDED
        if not (offered := _offered_key(authorization)):
            return None
        self._follow_the_file()
        digest = sha256(offered)
        return self._own.get(digest) or self._filed.get(digest)

    def _follow_the_file(self) -> None:
        """Removing the file removes its keys, but a slip in editing it locks nobody out."""
        if not self._path or (stamp := _stamp(self._path)) == self._stamp:
            return
        self._stamp = stamp
        try:
            self._filed = read_keys(self._path) if stamp else {}
        except Error as error:
            log.error("the keys stay as they were", detail=error.detail)
        else:
            log.info("read the keys", keys=len(self._filed))


def sha256(key: str | bytes) -> str:
    return hashlib.sha256(key.encode() if isinstance(key, str) else key).hexdigest()


def read_keys(path: Path) -> dict[str, Key]:
    """By digest. An error never quotes a value, which might be a key that was pasted in the wrong place."""
    try:
        entries = KeysFile.model_validate(tomllib.loads(path.read_text("utf-8-sig"))).keys
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        raise _unusable(path, f"{pointer_to(*fault['loc'])}: {fault['msg']}") from None
    except (OSError, ValueError) as error:
        raise _unusable(path, str(error)) from None
    keys: dict[str, Key] = {}
    for position, entry in enumerate(entries):
        if keys.setdefault(entry.sha256, key := Key(**dict(entry))) != key:
            raise _unusable(path, f"/keys/{position}: an earlier entry gives this key another space or role")
    return keys


def _unusable(path: Path, cause: str) -> Error:
    return Error("invalid_request", f"GRADPIPE_KEYS_FILE ({path}) can't be used. {cause}.")


def _stamp(path: Path | None) -> tuple[int, ...] | None:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return status and (status.st_ino, status.st_ctime_ns, status.st_size)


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
