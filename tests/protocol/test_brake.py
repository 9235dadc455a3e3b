"""Large mail that comes faster than its client takes it, on simulated nodes."""

import pytest

from rml import limits
from rml.formats.records import MAIL
from rml.limits import MIB
from rml.protocol.flows.brake import Brake
from rml.protocol.mailboxes.store import Bounds
from rml.protocol.timers import Timers, nothing
from tests.simulation import fabric
from tests.simulation.rig import Rig

BOUNDS = Bounds(mailbox=64 * MIB, daemon=256 * MIB)
PREPAID, ASKING = MIB, 7 * MIB  # the second is more than a sender gets in advance


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(fabric, "LATENCY", 0.00001)
    rig = Rig(providers=["rma"], bounds=BOUNDS, peer_timeout=15)
    rig.send_time = rig.transfer_time = 0.00001
    return rig


def arena_of(rig):
    return rig.hosts["b"].mailboxes["x"].reader.arena


def stored(rig):
    return rig.hosts["b"].mailboxes["x"].messages()


def as_soon_as(rig, condition):
    rig.run_until(condition, 1, "it did not happen in time", step=0.0001)


@pytest.mark.parametrize("node", ["a", "b"])
@pytest.mark.parametrize(("size", "most"), [(PREPAID, 16 * MIB), (ASKING, 2 * ASKING)])
def test_a_busy_client_is_not_outrun(rig, node, size, most):
    sender, receiver = rig.client(node, "sender"), rig.client("b")
    letters = [sender.send("b", "x", size) for _ in range(140 * MIB // size)]
    as_soon_as(rig, lambda: stored(rig))
    fullest = 0
    for _ in letters:
        receiver.receive()
        rig.run_for(0.9 * size / limits.FRESH_PAGES)
        fullest = max(fullest, arena_of(rig).held)
    rig.until_taken(*letters)
    assert limits.LEAST_LEAD <= fullest <= most


def test_after_a_wait_in_vain_there_is_none_until_the_client_has_freed_as_much(rig):
    def wait_for(size):
        mailbox.reap()
        began = timers.now = rig.now
        while brake.holds(size, 0):
            rig.run_for(0.0001)
            timers.now = rig.now
        return rig.now - began

    sender = rig.client("a")
    for _ in range(5):
        sender.send("b", "x", ASKING)
    rig.run_for(0.1)
    receiver, mailbox, timers = rig.client("b"), rig.hosts["b"].mailboxes["x"], Timers(rig.now)
    as_soon_as(rig, lambda: arena_of(rig).held == 5 * ASKING)
    brake = Brake(timers, mailbox, nothing)
    assert wait_for(2 * ASKING) == pytest.approx(2 * ASKING / limits.FRESH_PAGES, abs=0.0002)
    receiver.receive()
    assert wait_for(2 * ASKING) == 0
    receiver.receive()
    assert wait_for(2 * ASKING) == 0  # it fits where those lay
    assert wait_for(limits.GIB) == pytest.approx(limits.BRAKING, abs=0.0002)
    assert wait_for(limits.GIB) == 0


@pytest.mark.parametrize("what", ["is cancelled", "loses its sender", "loses its receiver"])
def test_a_message_that_is_braked(rig, what):
    sender, receiver = rig.client("a"), rig.client("b")
    first = [sender.send("b", "x", ASKING) for _ in range(2)]
    rig.until(lambda: stored(rig) == 2)
    braked, account = sender.send("b", "x", ASKING), rig.hosts["b"].mailboxes["x"].account(MAIL)
    as_soon_as(rig, lambda: account.used >= 3 * ASKING)
    rig.run_for(0.5 * ASKING / limits.FRESH_PAGES)
    assert arena_of(rig).held == 2 * ASKING
    if what == "is cancelled":
        sender.cancel(braked.send)
    elif what == "loses its sender":
        sender.die()
        sender = rig.client("a")
    else:
        receiver.die()
        receiver = rig.client("b")
    later = sender.send("b", "x", ASKING)
    receiver.read_everything()
    rig.until_taken(*first, later)
    assert (braked.fate == "taken") == (what == "loses its receiver")
    rig.until(lambda: not account.used and not arena_of(rig).held)
