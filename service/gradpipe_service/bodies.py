"""Bodies in the HTTP process: counted, checked against the limits as they arrive, and never parsed."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Literal

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gradpipe.errors import Error
from gradpipe_service.nesting import DepthGauge
from gradpipe_service.patience import Patience
from gradpipe_service.payloads import INLINE_BYTES, Payload, Spool
from gradpipe_service.settings import Settings

Kind = Literal["json", "pipeline", "binary"]
REMEDIES: dict[Kind, str] = {
    "json": "Send large tensors to the binary routes.",
    "pipeline": "Use functions, blocks or loops for what repeats, and inputs for data.",
    "binary": "Send fewer tensors at once, or store them and send their refs.",
}
SEND_BYTES = 2**20


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.in_flight = 0

    @asynccontextmanager
    async def read(self, request: Request, kind: Kind) -> AsyncIterator[Payload]:
        """The request's body, which counts as in flight until the block ends."""
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            detail = "A body with a Content-Encoding may be of any size once unpacked. Send it uncompressed."
            raise Error("too_large", detail)
        announced = int(request.headers.get("content-length", 0))
        self._admit(kind, size=announced, more=announced)
        spool, gauge = Spool(), DepthGauge()
        patience = Patience(self.settings.max_stall_seconds, self.settings.min_bytes_per_second)
        try:
            with spool:
                while True:
                    chunk, is_last = await self._next_chunk(request, patience)
                    self._admit(kind, size=spool.size + len(chunk), more=len(chunk))
                    if kind != "binary":
                        self._check_depth(gauge, chunk)
                    self.in_flight += len(chunk)
                    spool.write(chunk)
                    if is_last:
                        break
                body = spool.finish()
            yield body
        finally:
            self.in_flight -= spool.size

    def reply(
        self, body: Payload, media_type: str = "application/json", headers: Mapping[str, str] | None = None
    ) -> Response:
        if len(body) <= INLINE_BYTES:
            return Response(body, headers=headers, media_type=media_type)
        return LargeResponse(self, memoryview(body), media_type, headers)

    async def _next_chunk(self, request: Request, patience: Patience) -> tuple[bytes, bool]:
        try:
            async with asyncio.timeout_at(patience.deadline):
                message = await request.receive()
        except TimeoutError:
            limits = ", and ".join(map(self.settings.cite, ("max_stall_seconds", "min_bytes_per_second")))
            raise Error("timeout", f"The body stopped arriving, or came too slowly ({limits}).") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        patience.credit(len(message["body"]))
        return message["body"], not message.get("more_body")

    def _admit(self, kind: Kind, size: int, more: int) -> None:
        settings = self.settings
        for limit in f"max_{kind}_bytes", "max_in_flight_bytes":
            if size > getattr(settings, limit):
                raise settings.too_large(f"The body has {size} bytes or more", limit, REMEDIES[kind])
        if self.in_flight + more > settings.max_in_flight_bytes:
            limit = settings.cite("max_in_flight_bytes")
            raise Error("overloaded", f"Other requests' bodies leave no room for this one ({limit}). Try again soon.")

    def _check_depth(self, gauge: DepthGauge, chunk: bytes) -> None:
        gauge.feed(chunk)
        if gauge.deepest > self.settings.max_json_depth:
            remedy = "Give a tensor as flat data and a shape."
            raise self.settings.too_large("The JSON nests too deeply", "max_json_depth", remedy)


class LargeResponse(Response):
    """Sent piece by piece, so that the transport never copies the whole and other requests get their turn."""

    def __init__(self, bodies: Bodies, body: memoryview, media_type: str, headers: Mapping[str, str] | None) -> None:
        super().__init__(body, headers=headers, media_type=media_type)
        self._bodies = bodies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = len(self.body)
        self._bodies.in_flight += size
        try:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            for start in range(0, size, SEND_BYTES):
                end = start + SEND_BYTES
                await send({"type": "http.response.body", "body": self.body[start:end], "more_body": end < size})
                await asyncio.sleep(0)
        finally:
            self._bodies.in_flight -= size
