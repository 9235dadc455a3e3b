"""The faults of Open MPI's RML/OFI component, each shown to be absent on simulated nodes.

Those that lie in the use of libfabric itself are in test_endpoint.py and test_endpoint_faults.py.
"""

import pytest

from rml import errors, limits
from rml.fragment import codec, frame
from rml.limits import FRAME_PAYLOAD, KIB, MIB
from rml.protocol.links.calls import Call
from rml.protocol.mailboxes.store import Bounds
from tests.simulation.fabric import Weather
from tests.simulation.rig import Rig


@pytest.fixture
def rig():
    rig = Rig(bounds=Bounds(mailbox=8 * MIB, daemon=32 * MIB))
    rig.client("b", reading=True)
    return rig


def test_two_large_messages_interleaved_do_not_stall_reassembly(rig):
    flows = []

    def note_fragments(sender, to, data):
        chunks = codec.decode_chunks(data.removesuffix(frame.INTACT))
        flows.extend(chunk.subject for chunk in chunks if chunk.kind == frame.FRAGMENT)

    rig.on_frame = note_fragments
    rig.until_taken(*[rig.client("a", name).send("b", "x", 3 * MIB) for name in "pq"])
    assert flows != sorted(flows) and flows != sorted(flows, reverse=True)


def test_the_last_fragment_to_arrive_is_not_taken_for_the_last_one(rig):
    rig.weather = Weather(delay=0.5)
    sender = rig.client("a")
    rig.until_taken(*[sender.send("b", "x", MIB + 5) for _ in range(4)])


@pytest.mark.parametrize("size", [FRAME_PAYLOAD, 2 * FRAME_PAYLOAD, limits.PIECE, 2 * limits.PIECE])
def test_an_exact_multiple_of_the_fragment_size_does_not_hang(rig, size):
    rig.until_taken(rig.client("a").send("b", "x", size))


def test_an_empty_message_is_sent(rig):
    rig.until_taken(rig.client("a").send("b", "x", 0))


def test_a_send_does_not_insert_its_address_again(rig):
    sender = rig.client("a")
    for _ in range(20):
        rig.until_taken(sender.send("b", "x", 1))
    assert rig.hosts["a"].carriers[0].lookups == 1


def test_a_refused_send_is_retried_later_while_receiving_goes_on(rig):
    sender, other = rig.client("a", reading=True), rig.client("b", "y")
    rig.until_taken(sender.send("b", "x", 1), other.send("a", "x", 1))
    rig.hosts["a"].carriers[0].refusing = True
    refused = sender.send("b", "x", 1)
    rig.until_taken(other.send("a", "x", 1))
    assert refused.fate is None
    rig.hosts["a"].carriers[0].refusing = False
    rig.until_taken(refused)


def test_nothing_refers_to_a_buffer_once_it_is_reposted(rig):
    letters = [rig.client("a", f"s{size}").send("b", "later", size) for size in (100, MIB)]
    rig.run_for(0.5)  # the carrier wipes each buffer as soon as it has it back
    rig.client("b", "later", reading=True)
    rig.until_taken(*letters)


def test_there_is_ordering(rig):
    rig.weather = Weather(loss=0.1, duplication=0.2, delay=0.5)
    sender = rig.client("a")
    rig.until_taken(*[sender.send("b", "x", size) for size in [MIB, 1, 100 * KIB, 0] * 5])


def test_there_is_flow_control(rig):
    sender = rig.client("a")
    for _ in range(200):
        run = sender.send("b", "unread", 100 * KIB).run
    rig.run_for(1)
    assert 0 < len(run.sent) * 100 * KIB <= rig.bounds.mailbox + limits.ROUTE_WINDOW
    assert rig.hosts["b"].mailboxes["unread"].held() <= rig.bounds.mailbox


def test_there_is_a_length_check():
    lying = codec.encode_chunks([codec.Chunk(frame.RECORDS, 1, 1, bytes(4096))])[:40]
    with pytest.raises(frame.MalformedFrame):
        codec.decode_chunks(lying, 0)


def test_ping_works(rig):
    host, answers = rig.hosts["a"], []
    host.run(host.node.network.conversation("b").request, answers.append, Call.PING)
    rig.until(lambda: answers)
    assert answers == [None]


def test_a_dead_peer_is_noticed(rig):
    sender = rig.client("a")
    rig.until_taken(sender.send("b", "x", 1))
    rig.hosts["b"].daemon.kill()
    run = sender.send("b", "x", 1).run
    rig.until(lambda: run.failure, seconds=rig.peer_timeout)
    assert isinstance(run.failure, errors.PeerLost)
