"""What can be read on the wire between two hosts, and what is taken from it."""

import contextlib
import hmac
import re
import struct
import subprocess
import sys
from collections import Counter

import pytest

from rml import limits
from rml.fragment import frame, seal
from rml.fragment.codec import Draft, Header
from rml.protocol.links.calls import Call
from tests.simulation.fabric import Weather
from tests.simulation.regions import expose, shared
from tests.simulation.rig import Rig
from tests.support.forging import forged, send_frames
from tests.support.marks import slow_after
from tests.support.netns import apart, blocked
from tests.support.traffic import BOTH, PATIENCE, both_ways, cluster, peer
from tests.support.waiting import until

slow = pytest.mark.slow
KINDS = {"mail", "large", "put", "get"}
TRUST = {"trusted_providers": ["tcp"]}


def secret(kind, size=16):
    return f"secret {kind:9}".encode() * (size // 16)


def exchange(one, other):
    """Mail, a large message, a put and a get, each with a text of its own."""
    large = 2 * limits.MIB
    with one.connect() as x, other.connect() as y, y.expose(large) as region:
        for data in secret("mail"), secret("large", large):
            x.send(y.address, 0, data, timeout=PATIENCE)
            assert y.recv(timeout=PATIENCE).data == data
        x.put(region.key, secret("put", large), timeout=PATIENCE)
        assert region.buffer == secret("put", large)
        region.buffer[:] = secret("get", large)
        assert x.get(region.key, timeout=PATIENCE) == secret("get", large)


def readable(host, a, b, device="eth0"):
    """What a capture shows, of exchanges in both directions."""
    with host.capture(device) as heard:
        exchange(a, b)
        exchange(b, a)
    assert len(heard) > 6 * limits.MIB
    return {kind for kind in KINDS if secret(kind) in heard}


@pytest.mark.parametrize(
    ("first", "second", "sealed"),
    slow_after(
        2,
        [
            ({}, {}, True),
            ({"encrypt": False}, {"options": ["--no-encrypt"]}, False),
            (TRUST, TRUST, False),
            (TRUST, {}, True),
            (TRUST, {"trusted_providers": ["tcp;ofi_rxm"]}, True),
            (TRUST, {**TRUST, "encrypt": True}, True),
            ({"providers": ["tcp;ofi_rxm"]}, {"providers": BOTH}, True),
        ],
    ),
)
@pytest.mark.slow
def test_a_capture_between_two_hosts(lan, first, second, sealed):
    with cluster() as nodes:
        (a,), (b,) = lan.start(nodes, "a", **first), lan.start(nodes, "b", **second)
        assert peer(a, "b")["sealed"] is peer(b, "a")["sealed"] is sealed
        assert readable(lan["a"], a, b) == (set() if sealed else KINDS)
        for ours in peer(a, "b"), peer(b, "a"):
            assert (ours["sealed"], ours["rma_bytes"] == 0) == (sealed, sealed)
        assert [node.status()["counters"]["frames_rejected"] for node in nodes] == [0, 0]
        assert a.status()["providers"][0]["rma"] == ("providers" not in first and bool(first))
        assert ("can read and forge" in a.log()) == ("encrypt" in first)


def test_loopback_is_clear_unless_one_end_asks_for_the_seal(lan):
    host = lan["all"]
    with cluster(providers=["tcp"]) as nodes:
        a, b = (nodes.add(name, False, host.prefix) for name in "ab")
        c = nodes.add("c", True, host.prefix, encrypt=True)
        assert readable(host, a, b, "lo") == KINDS
        assert readable(host, a, c, "lo") == set()
        command = [sys.executable, "-m", "rml_cli", "status", "--socket", a.socket]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert re.findall(r"(?m)^(\w) +up +tcp +direct +(\w+)", text) == [("b", "no"), ("c", "yes")]


@slow
def test_one_end_on_loopback_is_not_enough(lan):
    host = lan["both"]
    with cluster(providers=["tcp"]) as nodes:
        a = nodes.add("a", False, host.prefix, **TRUST)
        b = nodes.add("b", True, host.prefix, fabric_interface=host.address)
        assert readable(host, a, b, "lo") == set()


@slow
@pytest.mark.parametrize(("settings", "seen"), [(TRUST, set()), ({"encrypt": False}, KINDS)])
def test_a_relayed_path_is_sealed_even_on_a_trusted_provider(lan, settings, seen):
    with cluster(providers=["tcp"], peer_timeout=8, **settings) as nodes, apart(lan, "a", "b"):
        _, a, b = lan.start(nodes, "rab")
        assert readable(lan["r"], a, b) == seen
        assert (peer(a, "b")["via"], peer(a, "b")["sealed"]) == ("r", not seen)


@slow
def test_a_link_moves_between_a_clear_and_a_sealed_path(lan):
    def until_sealed(wanted):
        until(lambda: peer(a, "b")["sealed"] is peer(b, "a")["sealed"] is wanted)

    with cluster(providers=BOTH, peer_timeout=6, **TRUST) as nodes:
        a, b = lan.start(nodes, "ab")
        with contextlib.ExitStack() as wall:
            with both_ways(a, b):
                until_sealed(False)
                wall.enter_context(blocked(lan, (a, b), ["tcp"]))
                until_sealed(True)
            assert readable(lan["a"], a, b) == set()
            with both_ways(a, b):
                wall.close()
                until_sealed(False)
        assert readable(lan["a"], a, b) == KINDS


def test_a_token_without_the_seal_gets_no_frame_in(lan):
    """Both trust tcp, so the token of a clear frame shows there. It is no good on rxm."""
    host = lan["both"]
    with cluster(providers=BOTH, **TRUST) as nodes:
        a = nodes.add("a", False, host.prefix)
        b = nodes.add("b", True, host.prefix, fabric_interface=host.address)
        tokens = {}
        with a.connect() as x, b.connect() as y:
            for provider in BOTH:
                conduit = x.conduit(provider=provider)
                with host.capture("lo") as heard:
                    conduit.send(y.address, 0, b"", timeout=PATIENCE)
                    y.recv(timeout=PATIENCE)
                probe = bytes([limits.WIRE_VERSION, frame.PROBE | frame.PINNED])
                tokens[provider] = set(re.findall(probe + rb"..\0{4}(.{24})\0{16}", heard, re.S))
        clear, sealed = tokens.values()
        assert clear and sealed - clear
        with both_ways(a, b):
            for provider, seen in ("tcp", sealed - clear), ("tcp;ofi_rxm", clear):
                frames = [forged(token, epoch=7) for token in seen]
                host.call(lambda p=provider, f=frames: send_frames(b, p, f))
        assert "its seal is broken" in b.log()
        assert "it is in the clear, and node a has to seal" in b.log()


def test_no_nonce_comes_twice_and_keys_are_replaced(monkeypatch):
    """On the simulated fabric, where every frame can be seen, through replays and a move."""
    monkeypatch.setattr(seal, "KEY_LIFE", 2 * limits.MIB)
    monkeypatch.setattr(Rig, "encrypt", None)
    rig, readings = Rig(providers=["one", "other"]), []

    def note(sender, receiver, data):
        if sender.host.name == "a":
            readings.append((int.from_bytes(data[frame.HEADER_SIZE :][:8], "little"), sender.name))

    rig.on_frame, rig.weather = note, Weather(loss=0.1, delay=0.3)
    sender, _ = rig.client("a"), rig.client("b", reading=True)
    for _ in range(2):
        rig.until_taken(*(sender.send("b", "x", 100_000) for _ in range(40)))
        rig.blocked.add(("a", "b", "one"))
    assert rig.hosts["a"].node.network.contacts["b"].links[None].traffic.replays
    assert {provider for _, provider in readings} == {"one", "other"}
    assert len({reading for reading, _ in readings}) == len(readings)
    assert len({reading // seal.KEY_LIFE for reading, _ in readings}) > 3
    assert rig.hosts["b"].node.network.intake.rejected == 0


def test_a_body_and_its_tail_have_the_nonces_of_the_wire_format():
    direction, into = seal.Direction(b"secret", b"ident", b"a", b"b"), Draft(bytearray(999))
    direction.seal(Header(token=bytes(24)), b"the body", b"the tail", b"tcp", seal.Odometer(), into)
    header, counter, body, tail = struct.unpack(f"{frame.HEADER_SIZE}s8s24s24s", into.copy(0))
    assert int.from_bytes(counter, "little") == limits.KEY_LIFE - limits.FIRST_KEY_LIFE
    cipher = seal.AESGCM(hmac.digest(b"secret", b"rml seal" + bytes(8) + b"ab", "sha256"))
    assert cipher.decrypt(counter + b"\0\0\0\0", body, header + b"tcp") == b"the body"
    assert cipher.decrypt(counter + b"\1\0\0\0", tail, None) == b"the tail"


def test_a_key_is_out_of_use_long_before_256_gb(monkeypatch):
    keys = []

    class Spy:
        def __init__(self, key):
            self.key = key

        def encrypt_into(self, *_):
            keys.append(self.key)

        decrypt_into = None

    monkeypatch.setattr(seal, "AESGCM", Spy)
    direction, odometer = seal.Direction(b"secret", b"ident", b"a", b"b"), seal.Odometer()
    for _ in range(1000):
        direction.seal(Header(token=bytes(24)), b"", b"", b"tcp", odometer, Draft(bytearray(99)))
        odometer.advance(10**9)
    assert max(Counter(keys).values()) < 128


@pytest.mark.parametrize("access", "rw")
@pytest.mark.parametrize("trusting", ["", "a", "b", "ab"])
def test_only_a_peer_that_may_use_rma_learns_a_providers_key(monkeypatch, trusting, access):
    monkeypatch.setattr(Rig, "encrypt", None)
    rig = Rig("")
    for name in "ab":
        table = rig.boot(name, ["rma"]).daemon.table
        table.advertise(each._replace(trusted=name in trusting) for each in table.me.endpoints)
    rig.until(rig.all_up)
    asker, owner, answers = rig.hosts["a"], rig.hosts["b"], []
    _, key = expose(owner, shared(bytes(8)))
    assert bool(owner.carriers[0].registrations) == ("b" in trusting)
    asker.run(asker.node.network.conversation("b").request, answers.append, Call.LEASE, key, access)
    rig.until(lambda: answers)
    assert list(answers[0][1]) == ["rma"] * (trusting == "ab")
    # A gate costs a mapping, and the loss of its peer breaks every other peer's connection.
    assert len(owner.carriers[0].registrations) == ("b" in trusting) + (
        trusting == "ab" and access == "w"
    )


def record(rig):
    """A list that fills with the frames which node a sends."""
    frames = []
    rig.on_frame = lambda sender, _, data: sender.host.name == "a" and frames.append(data)
    return frames


def count_notes(host):
    """A list that grows by one for each call of the simplest kind that the host takes."""
    notes = []
    host.node.dispatcher.handlers[Call.MISSED] = notes.append
    return notes


def test_a_frame_counts_only_on_the_provider_that_it_was_sealed_for(monkeypatch):
    """Each conduit's link numbers its frames from 0, so another one would take it for new."""
    monkeypatch.setattr(Rig, "encrypt", None)
    rig = Rig(providers=["one", "other"])
    a, b = rig.hosts.values()
    frames, notes = record(rig), count_notes(b)
    a.run(a.node.network.conversation("b", ["one"]).call, Call.MISSED)
    rig.until(lambda: notes)
    for data in list(frames):
        for carrier in b.carriers:
            b.run(carrier.receive, data)
    assert len(notes) == 1
    assert b.node.network.intake.rejected == len(frames)


def test_old_frames_mean_nothing_after_their_sender_was_forgotten(monkeypatch):
    monkeypatch.setattr(Rig, "encrypt", None)
    monkeypatch.setattr(limits, "DEAD_RECORD_AGE", 5)
    rig = Rig()
    a, b = rig.hosts.values()
    frames, notes = record(rig), count_notes(b)
    a.run(a.node.network.conversation("b").call, Call.MISSED)
    rig.until(lambda: notes)
    old = list(frames)
    rig.cut |= {("a", "b"), ("b", "a")}
    rig.until(lambda: not (a.node.network.contacts or b.node.network.contacts), 200)
    rig.cut.clear()
    rig.until(lambda: a.node.network.state("b") == b.node.network.state("a") == "up")
    for data in old:
        b.run(b.carriers[0].receive, data)
    assert len(notes) == 1
    a.run(a.node.network.conversation("b").call, Call.MISSED)
    rig.until(lambda: len(notes) == 2)
