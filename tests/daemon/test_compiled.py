"""While mail flows, a daemon runs bytecode by the clock, and not for each message.

Simulated time stands still between its events, so there the clock adds next to nothing.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial

import pytest

from rml.limits import KIB, MIB
from rml.protocol.mailboxes.store import Bounds
from tests.simulation.rig import Rig
from tests.support import ROOT, fabric_rig

MESSAGES = 40


@contextmanager
def counting():
    calls = Counter()

    def count(frame, event, _):
        ours = frame.f_code.co_filename.startswith(str(ROOT / "rml"))
        if event == "call" and ours and "/client/" not in frame.f_code.co_filename:
            calls[frame.f_code.co_qualname] += 1

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("size", [64, 50 * KIB, 200 * KIB, 2 * MIB])
@pytest.mark.parametrize("way", ["local", "clear", "sealed", "rma", "relayed"])
def test_no_bytecode_runs_for_each_message(way, size, monkeypatch):
    monkeypatch.setattr(Rig, "encrypt", way == "sealed")
    rig = Rig("", bounds=Bounds(mailbox=256 * MIB, daemon=1024 * MIB), peer_timeout=1000)
    rig.send_time = rig.transfer_time = 0.0001
    layout = {"a": ["rma" if way == "rma" else "plain"]}
    layout |= {"b": ["other"], "r": ["plain", "other"]} if way == "relayed" else {"b": layout["a"]}
    for name, providers in layout.items():
        rig.boot(name, providers)
    rig.until(rig.all_up, 1000)
    node = "a" if way == "local" else "b"
    sender, _ = rig.client("a", "sender"), rig.client(node, reading=True)
    rig.until_taken(sender.send(node, "x", size), seconds=1000)
    with counting() as calls:
        for _ in range(MESSAGES):
            letter = sender.send(node, "x", size)
            while letter.fate is None:
                rig.run_for(0.0002)
    assert {name for name in calls if calls[name] >= MESSAGES} == set()


@pytest.mark.parametrize("provider", ["tcp", "tcp;ofi_rxm"])
def test_nor_does_a_provider_run_any_for_a_frame_or_a_read(provider):
    with fabric_rig.Rig(provider) as rig:
        sender, receiver, memory = rig.open(), rig.open(), memoryview(bytearray(64 * KIB))
        there, back = rig.deliver(sender, receiver), rig.deliver(receiver, sender)
        with counting() as calls:
            for _ in range(MESSAGES):
                rig.until(partial(sender.send, 0, there, bytes(2 * KIB)))
                with sender.register(memory, "r") as offer:
                    assert rig.transfer(receiver.read, back, memory, offer.key, offer.base) is None
        assert {name for name in calls if calls[name] >= MESSAGES} == set()
