"""While mail flows, a daemon runs bytecode by the clock, and not for each message.

Simulated time stands still between its events, so there the clock adds next to nothing.
"""

import sys
from collections import Counter

import pytest

from rml.limits import KIB, MIB
from rml.protocol.mailboxes.store import Bounds
from rml.providers import conveyor, receive, transmit
from tests.simulation.rig import Rig
from tests.support import ROOT

MESSAGES = 40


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
    node, calls = "a" if way == "local" else "b", Counter()
    sender, _ = rig.client("a", "sender"), rig.client(node, reading=True)
    rig.until_taken(sender.send(node, "x", size), seconds=1000)

    def count(frame, event, _):
        ours = frame.f_code.co_filename.startswith(str(ROOT / "rml"))
        if event == "call" and ours and "/client/" not in frame.f_code.co_filename:
            calls[frame.f_code.co_qualname] += 1

    sys.setprofile(count)
    try:
        for _ in range(MESSAGES):
            letter = sender.send(node, "x", size)
            while letter.fate is None:
                rig.run_for(0.0002)
    finally:
        sys.setprofile(None)
    assert {name for name in calls if calls[name] >= MESSAGES} == set()


def test_the_providers_part_of_it_is_compiled():
    assert all(module.__file__.endswith(".so") for module in (conveyor, receive, transmit))
