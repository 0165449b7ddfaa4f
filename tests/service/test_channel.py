import os
import socket

import numpy as np
import psutil
import pytest

from gradpipe_service.payloads import INLINE_BYTES, join
from gradpipe_service.workers.channel import MAX_SEGMENTS, Channel

LARGE = INLINE_BYTES + 1


@pytest.fixture
def cross():
    left, right = socket.socketpair()
    with left, right:
        yield lambda message: Channel(left).send(message) or Channel(right).receive()


def test_a_large_payload_is_shared_and_not_copied(cross):
    sent = join([b"a" * LARGE, b"b"])
    received = cross(sent)
    assert bytes(received) == b"a" * LARGE + b"b"
    assert os.path.sameopenfile(sent.descriptor, received.descriptor)


def test_any_message_crosses_and_leaves_no_descriptor(cross):
    before = psutil.Process().num_fds()
    arrays = [np.full(LARGE, n, np.uint8) for n in range(MAX_SEGMENTS + 2)]
    text, received = cross(("x" * 10**6, arrays))
    assert text == "x" * 10**6
    np.testing.assert_array_equal(received, arrays)
    del received
    assert psutil.Process().num_fds() <= before


def test_part_of_a_payload_crosses_as_that_part(cross):
    whole = np.frombuffer(join([b"a" * LARGE, b"b" * LARGE]), np.uint8)
    assert cross(whole[LARGE:]).tobytes() == b"b" * LARGE
