"""How links share a fixed number of transmit slots, on simulated nodes."""

from collections import Counter

from rml import limits
from rml.fragment import frame
from rml.limits import MIB
from rml.protocol.links.calls import Call
from rml.protocol.mailboxes.store import Bounds
from tests.simulation.rig import Rig


def hub_and_peers(count, slots):
    peers = [f"p{number}" for number in range(count)]
    bounds = Bounds(mailbox=64 * MIB, daemon=128 * MIB)
    rig = Rig(["hub", *peers], transmit_slots=slots, bounds=bounds, peer_timeout=15)
    hub = rig.client("hub")
    for peer in peers:
        rig.client(peer, reading=True)
    rig.until_taken(*[hub.send(peer, "x", 1) for peer in peers])
    return rig, hub, peers


def test_sixteen_busy_peers_on_four_slots_get_equal_shares():
    rig, hub, peers = hub_and_peers(16, slots=4)
    rig.send_time = 0.004
    frames = []
    rig.on_frame = lambda sender, to, frame: frames.append((to.host.name, len(frame)))
    for peer in peers:
        for _ in range(3):
            hub.send(peer, "x", 4 * MIB)
    rig.until(lambda: sum(size for _, size in frames) > 96 * MIB)
    shares = Counter()
    for peer, size in frames:
        shares[peer] += size
    least, most = (pick(shares[peer] for peer in peers) for pick in (min, max))
    assert most - least <= 2 * rig.settings.transmit_quota, shares


def test_control_and_small_mail_pass_while_every_slot_is_stuck():
    rig, hub, peers = hub_and_peers(3, slots=2)
    rig.send_time = 1000
    stuck = [hub.send(peer, "x", 4 * MIB) for peer in peers[:2]]
    rig.run_for(0.1)
    answers = []
    host = rig.hosts["hub"]
    for peer in peers:
        host.run(host.node.network.conversation(peer).request, answers.append, Call.PING)
    rig.until_taken(hub.send(peers[2], "x", 64), seconds=0.05)
    rig.until(lambda: answers == [None] * 3, seconds=0.05)
    assert not any(letter.fate for letter in stuck)


def test_a_dead_peer_holds_no_slot_for_long():
    rig, hub, (dead, living) = hub_and_peers(2, slots=1)
    hub.send(dead, "x", 6 * MIB)
    rig.run_for(0.003)
    rig.hosts[dead].daemon.kill()
    rig.until_taken(hub.send(living, "x", MIB), seconds=6 * limits.SEND_PATIENCE)
    assert rig.hosts["hub"].node.network.state(dead) != "lost"


def test_a_relay_passes_on_signs_of_life_while_its_slots_are_stuck():
    rig = Rig("r", providers=["one", "other"], transmit_slots=1)
    rig.boot("a", ["one"])
    rig.boot("b", ["other"])
    rig.until(rig.all_up)
    rig.client("b", reading=True)
    rig.until_taken(rig.client("a").send("b", "x", 1))
    for carrier in rig.hosts["r"].carriers:
        carrier.slot_ready = lambda slot: False
    relayed = set()

    def note_kind(sender, to, data):
        if sender.host.name == "r" and data[1] == frame.ENVELOPE:
            relayed.add(data[frame.HEADER_SIZE + frame.IDENT_SIZE + 1])

    rig.on_frame = note_kind
    rig.until(lambda: {frame.PROBE, frame.ANSWER} <= relayed, seconds=rig.peer_timeout / 4)
