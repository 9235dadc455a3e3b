"""Mail's conformance suite, on a channel over every provider that opens in a client."""

import random
import time

import pytest

import rml
from rml import limits
from tests.providers.test_conformance import (  # noqa: F401 - pytest collects them
    check_sizes,
    test_a_burst_of_small_messages_keeps_its_order,
    test_a_list_of_buffers_is_one_message,
    test_both_ways_at_once,
    test_large_and_small_messages_keep_their_order,
    test_numpy_arrays,
    test_sizes_around_every_seam,
    test_the_buffer_is_free_once_send_returns,
)
from tests.support.channel_rig import join
from tests.support.client_rig import PATIENCE
from tests.support.faces import in_background

IN_A_CLIENT = True

SEAMS = [limits.PAGE - 48, limits.CHANNEL_PIECE, limits.CHANNEL_UNASKED]


class AsClient:
    """A thread waits in its client meanwhile, as the peer of a large message has to."""

    def __init__(self, client, channel):
        self.address, self._channel = client.address, channel
        self.waiting = in_background(client.recv)

    def send(self, _, tag, data, timeout=PATIENCE):
        self._channel.send(tag, data, timeout)

    def __getattr__(self, name):
        return getattr(self._channel, name)


@pytest.fixture
def pair(fabric, provider):
    with fabric[0].connect() as one, fabric[1].connect() as other:
        ends = [AsClient(*each) for each in zip((one, other), join(one, other), strict=True)]
        assert ends[0].provider == provider
        yield ends
    assert all(isinstance(end.waiting.exception(PATIENCE), rml.Closed) for end in ends)


def test_sizes_around_a_channel_s_seams(pair):
    check_sizes(*pair, [*(seam + step for seam in SEAMS for step in (-1, 0, 1)), 9 * limits.MIB])


@pytest.mark.slow
def test_a_send_that_is_done_needs_no_further_call_of_its_sender(fabric, provider):
    """A receiver that dawdles keeps the socket full, and `tcp` then holds small frames back."""
    choose, data = random.Random(0), memoryview(bytes(4 * limits.MIB))
    with fabric[0].connect() as one, fabric[1].connect() as other:
        ours, theirs = join(one, other)
        buffer = bytearray(len(data))
        for _ in range(500):
            size = choose.randrange(3 * limits.MIB, len(data))
            sent = in_background(ours.send, 0, data[:size], PATIENCE)
            got = theirs.irecv(into=buffer)
            while not (got.test() or sent.done()):
                time.sleep(0.0005)
            sent.result(PATIENCE)
            assert got.wait(PATIENCE).size == size
