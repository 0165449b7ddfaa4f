"""Pipelines and helpers that the service's tests share."""

import json
import socket
from contextlib import contextmanager

from servers import wait_until

SQUARES = {
    "name": "squares",
    "inputs": [{"name": "x", "shape": ["N"]}, {"name": "w", "default": 1}],
    "stages": [{"name": "y", "expr": "sum(w * x * x)"}],
    "outputs": ["y"],
}
SPIN = {
    "inputs": [{"name": "v", "default": 1}, {"name": "n", "dtype": "int64"}],
    "stages": [{"name": "y", "expr": "sum(sin(v * i) for i in range(n))"}],
    "outputs": ["y"],
}
FOR_EVER = {"inputs": {"n": 2**39}}
AT_ONCE = {"inputs": {"n": 0}}


def problem(reply):
    """Its status and code."""
    assert reply.headers["content-type"] == "application/problem+json", reply.text
    assert reply.json()["status"] == reply.status_code
    return reply.status_code, reply.json()["code"]


def data(reply, field, name):
    assert reply.status_code == 200, reply.text
    return reply.json()[field][name]["data"]


def begin_request(server, path, body, length=None, headers=None):
    """A connection that has sent a POST, or with `length`, only its beginning."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = (headers or server.headers) | {"Host": "test", "Content-Length": length or len(body)}
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=180)
    connection.sendall(f"{head}\r\n".encode() + body)
    return connection


def wait_for_idle(server, workers):
    wait_until(lambda: server.metric("gradpipe_idle_workers") == workers)


def change_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@contextmanager
def suspended(processes):
    """Work that is given to them lasts as long as the block."""
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()
