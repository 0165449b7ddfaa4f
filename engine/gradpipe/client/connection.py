"""HTTP to a service: its key, retries, and every failure as an `Error`."""

import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx

from gradpipe.client.bodies import read_error
from gradpipe.errors import Error

CONNECT_SECONDS = 10
LONGEST_PAUSE_SECONDS = 60


class Connection:
    def __init__(self, url: str, api_key: str | None, retries: int) -> None:
        self.url = url
        self._retries = retries
        # Once connected there is no timeout: the service has its own limits, and answers when they pass.
        self._http = httpx.Client(
            base_url=url,
            headers=_authorization(api_key),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        )

    def close(self) -> None:
        self._http.close()

    def json(self, method: str, path: str, **options: Any) -> Any:
        with self.request(method, path, **options) as reply:
            reply.read()
            return reply.json()

    @contextmanager
    def request(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """A successful reply whose body is still to be read. Every failure becomes an `Error` here."""
        try:
            for retries_left in range(self._retries, -1, -1):
                with closing(self._http.send(self._http.build_request(method, path, **options), stream=True)) as reply:
                    if reply.is_success:
                        yield reply
                        return
                    reply.read()
                pause = reply.headers.get("Retry-After", "")
                if not (retries_left and pause.isdecimal() and int(pause) <= LONGEST_PAUSE_SECONDS):
                    raise _problem(reply)
                time.sleep(int(pause) * random.uniform(1, 1.25))  # Clients refused together return apart.
        except httpx.UnsupportedProtocol:
            raise Error("invalid_request", f"The URL {self.url!r} must start with http:// or https://.") from None
        except httpx.TransportError as failure:
            raise Error("overloaded", f"No answer from {self.url} ({failure}). Is the service running?") from failure


def _authorization(api_key: str | None) -> dict[bytes, bytes]:
    """A key from a file may bring its byte order mark and its line's end. An error must not quote it."""
    if not (key := (api_key or "").removeprefix("\ufeff").strip()):
        return {}
    if not key.isprintable():
        detail = "The API key has a line break or a control character. Of what `gradpipe key` prints, it is line 1."
        raise Error("unauthorized", detail)
    return {b"Authorization": f"Bearer {key}".encode()}


def _problem(reply: httpx.Response) -> Error:
    if reply.headers.get("Content-Type", "").startswith("application/problem+json"):
        return read_error(reply.json())
    detail = f"{reply.url} answered {reply.status_code} {reply.reason_phrase}, and not as gradpipe does."
    return Error("overloaded" if reply.is_server_error else "invalid_request", f"{detail} Check the URL and any proxy.")
