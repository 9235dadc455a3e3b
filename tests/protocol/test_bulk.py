"""Large messages and long backlogs, scripted on simulated nodes."""

import pytest

from rml import limits
from rml.limits import KIB, MIB, PIECE
from rml.protocol.flows.copier import Copies
from rml.protocol.mailboxes.purge import Purge
from rml.protocol.mailboxes.store import Bounds
from rml.protocol.timers import Timers
from tests.simulation import fabric
from tests.simulation.rig import Rig

ROOMY = Bounds(mailbox=64 * MIB, daemon=256 * MIB)


def link_to(rig, node, peer):
    return rig.hosts[node].node.network.link(peer)


def test_a_frame_whose_pages_were_used_again_is_not_delivered():
    """It waits in the socket of a stopped peer, which goes on in the epoch that we have left."""
    rig = Rig(bounds=ROOMY)
    sender, _ = rig.client("a"), rig.client("b", reading=True)
    rig.client("a", "near", reading=True)
    rig.until_taken(*[sender.send("b", "x", 200 * KIB) for _ in range(8)])
    rig.run_for(0.1)
    rig.hosts["b"].pause()
    letter = sender.send("b", "x", 200 * KIB)
    rig.until(lambda: letter.run.failure)
    rig.until_taken(sender.send("a", "near", 200 * KIB))
    rig.hosts["b"].resume()
    rig.run_for(2)
    assert letter.fate is None and not rig.hosts["b"].mailboxes["x"].holds_mail


@pytest.mark.parametrize(("delay", "grows"), [(0.0002, False), (0.02, True)])
def test_the_window_grows_only_on_a_long_path(monkeypatch, delay, grows):
    monkeypatch.setattr(fabric, "LATENCY", delay)
    rig = Rig(bounds=ROOMY, peer_timeout=15)
    rig.send_time = 0.001
    sender, _ = rig.client("a"), rig.client("b", reading=True)
    sending, widths = link_to(rig, "a", "b").sending, []
    rig.on_frame = lambda *_: widths.append(sending.in_flight)
    rig.until_taken(*[sender.send("b", "x", MIB) for _ in range(40)])
    assert (max(widths) > limits.LINK_WINDOW + MIB) == grows


@pytest.mark.parametrize(
    ("delay", "send_time", "streams", "read"),
    [
        (0.0001, 0.0001, True, True),
        (0.0001, 0.0001, False, False),
        (0.02, 0.0001, True, False),
        (0.0001, 0.02, True, False),
    ],
    ids=["a stream", "one at a time", "a long path", "a narrow path"],
)
def test_tcp_reads_only_a_stream_on_a_short_fast_path(monkeypatch, delay, send_time, streams, read):
    monkeypatch.setattr(fabric, "LATENCY", delay)
    rig = Rig(providers=["rma-tcp"], bounds=ROOMY, peer_timeout=15)
    rig.send_time = rig.transfer_time = send_time
    sender, _ = rig.client("a"), rig.client("b", reading=True)
    for count in [20] if streams else [1] * 20:
        rig.until_taken(*[sender.send("b", "x", PIECE) for _ in range(count)], seconds=10)
        rig.run_for(0.01)
    traffic = link_to(rig, "b", "a").traffic
    assert traffic.rma_bytes + traffic.message_bytes == 20 * PIECE
    assert traffic.rma_bytes >= 10 * PIECE if read else not traffic.rma_bytes


def test_the_reads_of_many_flows_share_one_window():
    rig = Rig(providers=["rma"], bounds=ROOMY)
    rig.transfer_time = 0.03
    rig.client("b", reading=True)
    letters = [rig.client("a", f"s{n}").send("b", "x", 4 * PIECE) for n in range(12)]
    carrier, reads = rig.hosts["b"].carriers[0], []
    rig.until(lambda: reads.append(len(carrier.transfers)) or all(each.fate for each in letters))
    assert max(reads) == limits.READ_WINDOW // PIECE
    assert not link_to(rig, "b", "a").conversation.reading


def filled(count):
    rig = Rig(bounds=ROOMY)
    sender = rig.client("a")
    letters = [sender.send("b", "x", 100 * KIB) for _ in range(count)]
    mailboxes = rig.hosts["b"].mailboxes
    rig.until(lambda: "x" in mailboxes and mailboxes["x"].messages() == count)
    for letter in letters:
        letter.fate = "purged"
    return rig, sender, mailboxes


def test_a_long_purge_goes_in_slices_and_spares_later_mail():
    (rig, sender, mailboxes), counts = filled(200), []
    rig.hosts["b"].run(mailboxes.purge, "x", None, (None, None), counts.append)
    assert not counts and 100 < mailboxes["x"].messages() < 200
    later = sender.send("b", "x", 1)
    rig.until(lambda: counts)
    rig.client("b", reading=True)
    rig.until_taken(later)
    assert counts == [200]


def test_a_name_s_next_holder_sees_nothing_of_mail_that_is_being_cleared_out():
    rig, sender, mailboxes = filled(200)
    rig.hosts["b"].run(mailboxes.clear_out, mailboxes["x"])
    assert mailboxes["x"].holds_mail
    rig.client("b", reading=True)  # it would object to a purged letter
    rig.until_taken(sender.send("b", "x", 1))
    assert mailboxes.store.messages_dropped == 200


def test_clearing_out_spares_later_mail_although_a_client_comes_and_goes():
    rig, sender, mailboxes = filled(200)
    mailbox, own_time, counts = mailboxes["x"], Timers(0), []
    mailbox.clearings += 1
    rig.hosts["b"].run(Purge, mailbox, own_time, None, (None, None), counts.append, True)
    later = sender.send("b", "x", 1)
    rig.run_for(0.1)
    rig.client("b").die()
    rig.until(lambda: mailbox.detachments)
    while not counts:
        rig.hosts["b"].run(own_time.run, own_time.deadline)
    assert counts == [200]
    mailbox.clearings -= 1
    rig.client("b", reading=True)
    rig.until_taken(later)


def test_a_copy_from_a_region_is_tried_again_when_memory_was_short():
    class Scarce(bytearray):
        def __bytes__(self):
            if not tries:
                raise MemoryError
            return b"piece"

    def advance():
        tries.append(copies.make(Scarce(5), advance))

    timers, tries = Timers(0), []
    copies = Copies(timers, lambda: 0)
    advance()
    timers.run(1)
    assert tries[0] is None and tries[1].memory.copy(0, 5) == b"piece"
