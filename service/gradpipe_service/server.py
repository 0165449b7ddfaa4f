"""The service on uvicorn."""

import gc
import ipaddress
import signal
import socket
from functools import partial
from typing import Any, cast

import structlog
import uvicorn

from gradpipe_service import logs, metrics
from gradpipe_service.app import create_app
from gradpipe_service.connections import Connection, Connections, affordable_connections
from gradpipe_service.service import Service
from gradpipe_service.settings import Settings

# Longer than clients and proxies keep a connection, so that they never reuse one just as it closes.
KEEP_ALIVE_SECONDS = 75

log = structlog.get_logger()


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service = service
        settings = service.settings
        connections = Connections(settings)
        metrics.CONNECTIONS.set_function(lambda: len(connections.open))
        config = uvicorn.Config(
            create_app(service),
            host=settings.host,
            port=settings.port,
            http=cast(Any, partial(Connection, connections)),  # On h11: httptools answers 400 to Java's default client.
            backlog=settings.max_connections // 2,  # As many are accepted at a time, before any can be dropped.
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.max_drain_seconds,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        addresses = [listener.getsockname()[0] for server in self.servers for listener in server.sockets]
        if exposed_without_keys(addresses, self._service.settings):
            log.warning(
                "WARNING: LISTENING BEYOND LOOPBACK WITHOUT API KEYS. Anyone who can reach this port can run "
                "pipelines, and read or delete everything stored. Set GRADPIPE_API_KEYS.",
                addresses=addresses,
            )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.draining.set()
        await super().shutdown(sockets)


def exposed_without_keys(addresses: list[str], settings: Settings) -> bool:
    return not settings.needs_a_key and not all(ipaddress.ip_address(each).is_loopback for each in addresses)


def serve(settings: Settings) -> None:
    logs.configure(settings)
    settings = settings.model_copy(update={"max_connections": affordable_connections(settings.max_connections)})
    server = Server(Service(settings))
    # uvicorn raises a signal again once it has drained. With this handler, the exit is then a clean one.
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, server.handle_exit)
    gc.freeze()  # A full collection stalls every request; now it skips the modules and the routes.
    server.run()
