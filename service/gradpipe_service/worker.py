"""A worker process: python -m gradpipe_service.worker ROLE DESCRIPTOR_OF_ITS_SOCKET"""

import contextlib
import ctypes
import signal
import socket
import sys
from typing import cast

import gradpipe.runtime.compiled  # noqa: F401  These two are loaded now, so that no call waits for them.
import gradpipe_service.tasks.runs  # noqa: F401
from gradpipe_service.workers.channel import Channel, Role
from gradpipe_service.workers.loop import TaskLoop

PR_SET_PDEATHSIG = 1


def main(role: str, descriptor: str) -> None:
    if sys.platform == "linux":  # A worker in a native loop wouldn't notice that the server has died.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    with contextlib.suppress(EOFError, ConnectionError):
        TaskLoop(Channel(connection), cast(Role, role)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
