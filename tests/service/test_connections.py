"""Clients that keep a connection and do nothing with it."""

import select
import socket
from contextlib import ExitStack, suppress

import pytest
from servers import Server, wait_until
from service.samples import SPIN, begin_request, problem

from gradpipe import wire

MIB = 2**20


def connect(server, first_bytes=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=180)
    connection.sendall(first_bytes)
    return connection


def drip_until_closed(connection):
    """All that the server said."""
    said = b""
    with suppress(ConnectionError):
        for _ in range(1000):
            if not select.select([connection], [], [], 0.2)[0]:
                connection.sendall(b"a")
            elif piece := connection.recv(MIB):
                said += piece
            else:
                break
        else:
            pytest.fail("the connection is still open")
    return said


def test_silence_and_a_head_that_drips_are_cut_off(hasty):
    with connect(hasty) as silent, connect(hasty, b"GET /health/live HTTP/1.1\r\nHost: a\r\n\r\n") as dripping:
        assert drip_until_closed(dripping).startswith(b"HTTP/1.1 200")
        assert silent.recv(1) == b""


def test_a_body_that_drips_is_refused_and_then_cut_off(hasty):
    with begin_request(hasty, "/v1/tensors/file", bytes(MIB), length=2 * MIB) as dripping:
        assert b"GRADPIPE_MIN_BYTES_PER_SECOND" in drip_until_closed(dripping)
    assert hasty.metric("gradpipe_in_flight_bytes") == 0


def test_a_download_that_is_never_read_is_cut_off(hasty):
    request = b"GET /static/swagger-ui-bundle.js HTTP/1.1\r\nHost: a\r\n\r\n"
    with connect(hasty, 40 * request) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: hasty.metric("gradpipe_connections") == 1)


def test_a_crowd_keeps_no_probe_out_and_holds_up_no_shutdown(tmp_path, cache_dir):
    settings = {"max_stall_seconds": 3600, "max_drain_seconds": 3600, "cache_dir": cache_dir}
    with Server(tmp_path, launcher=["prlimit", "--nofile=256"], **settings) as server, ExitStack() as crowd:
        assert server.client.get("/v1/info").json()["limits"]["max_connections"] == 64
        large = server.compile(SPIN | {"stages": [{"name": "y", "expr": "v", "shape": ["n"]}]})
        server.client.headers["Connection"] = "close"
        for _ in range(300):
            crowd.enter_context(connect(server, b"GET /hea"))
        assert server.client.get("/v1/info").status_code == 200

        body = b"".join(wire.encode({"n": 6 * MIB}))
        unread = crowd.enter_context(begin_request(server, f"/v1/pipelines/{large}/forward/binary", body))
        assert unread.recv(12) == b"HTTP/1.1 200"
        for _ in range(50):
            crowd.enter_context(begin_request(server, "/v1/tensors", b"[", length=100))
        refusal = wait_until(lambda: (reply := server.client.get("/v1/info")).is_error and reply)
        assert problem(refusal) == (503, "overloaded") and "GRADPIPE_MAX_CONNECTIONS" in refusal.json()["detail"]
        assert server.client.get("/health/live").status_code == 200
        assert server.stop() == 0
