"""What is refused, and what is told, when memory or room runs short."""

import resource

import psutil
import pytest

import rml
import rml.testing
from rml import limits
from rml.limits import MIB
from tests.support.client_rig import PATIENCE, fill
from tests.support.waiting import until


def test_a_daemon_out_of_memory_refuses_the_mail_and_goes_on():
    with rml.testing.cluster(1) as (node,), node.connect("sender") as sender:
        sender.send("sink", 0, b"before")
        sender.flush()
        before = resource.prlimit(node.pid, resource.RLIMIT_AS)
        cramped = psutil.Process(node.pid).memory_info().vms + 16 * MIB
        resource.prlimit(node.pid, resource.RLIMIT_AS, (cramped, before[1]))
        with pytest.raises(rml.DeliveryError, match="out of memory"):
            # More than malloc has in reserve, which is 64 MiB for each thread.
            sender.send("sink", 0, bytes(250 * MIB), timeout=PATIENCE)
            sender.flush(timeout=PATIENCE)
        resource.prlimit(node.pid, resource.RLIMIT_AS, before)
        sender.send("sink", 0, b"after")
        with node.connect("sink") as sink:
            assert [sink.recv(timeout=PATIENCE).data for _ in range(2)] == [b"before", b"after"]


@pytest.mark.slow
def test_notes_that_nobody_receives_are_bounded():
    note = bytes(limits.NOTE_SIZE)
    count = (limits.NOTE_LANE + 2 * limits.OUTBOUND_POOL) // len(note) // 3 + 20
    with rml.testing.cluster(1) as (node,), node.connect() as owner:
        key, putters = owner.expose(8).key, [node.connect() for _ in range(3)]
        for putter in putters:  # one alone may not have so many under way
            for _ in range(count):
                request = putter.iput(key, b"", notify=1, note=note)
                putter.nodes()  # so that the daemon has each before the next
        with pytest.raises(rml.Error, match="has not received the notes"):
            request.wait(PATIENCE)
        assert node.status()["memory"]["outbound"] < 2 * limits.OUTBOUND_POOL + MIB
        for putter in putters:
            putter.abort()


def test_a_descriptor_whose_request_never_came_does_not_become_a_region(nodes):
    with nodes[0].connect() as client:
        client._session.share("stray", 8)
        region = client.expose(8)
        client.put(region.key, b"12345678")
        assert region.buffer == b"12345678"


@pytest.mark.slow
def test_a_former_client_s_lost_mail_is_logged_although_its_name_is_in_use_again():
    with rml.testing.cluster(2, mailbox_limit="1MiB") as (a, b):
        first = a.connect("writer")
        fill(first, "b/deaf")
        first.abort()
        with a.connect("writer") as second:
            waiting = second.isend("b/deaf", 0, bytes(4 * limits.ROUTE_WINDOW))
            second.nodes()  # by now the daemon has the route
            b.stop()
            with pytest.raises(rml.PeerLost):
                waiting.wait(PATIENCE)
        until(lambda: "from writer to b/deaf are unconfirmed" in a.log())
