"""Corner cases of flows and credit, scripted on simulated nodes."""

from unittest.mock import Mock

import pytest

from rml import errors, limits
from rml.daemon.sessions import large
from rml.formats.notes import Command
from rml.formats.records import GROUP, MAIL
from rml.ipc.segment import HUNGRY
from rml.limits import KIB, MIB
from rml.protocol.mailboxes.credit import REVIEW_INTERVAL, Account
from rml.protocol.mailboxes.store import Bounds
from tests.simulation import fabric
from tests.simulation.regions import Errand
from tests.simulation.rig import Rig

ROOMY = Bounds(mailbox=8 * MIB, daemon=32 * MIB)


def fill(rig, sender, name="x"):
    """Sends until the mailbox is full and some mail waits at the sender's daemon."""
    letters = [sender.send("b", name, 100 * KIB) for _ in range(14)]
    rig.run_for(0.5)
    return letters


def test_a_cancelled_message_does_not_shift_the_pieces_before_it():
    rig = Rig(providers=["rma"])
    sender = rig.client("a")
    sender.send("b", "x", MIB)
    rig.run_for(0.5)
    waiting = [sender.send("b", "x", 200 * KIB) for _ in range(4)]
    cancelled = sender.send("b", "x", 3 * MIB)
    rig.run_for(0.5)
    assert cancelled.send.transferred
    sender.cancel(cancelled.send)
    rig.run_for(0.1)
    # Reads fail, so pieces are asked for by their position.
    rig.hosts["b"].carriers[0].read = lambda *arguments: arguments[-1]("it failed") or True
    rig.client("b", reading=True)
    rig.until_taken(*waiting, sender.send("b", "x", 0))


def test_a_stream_whose_mark_is_seen_before_its_last_receipt_is_confirmed(monkeypatch):
    rig = Rig()
    sender = rig.client("a")
    letter = sender.send("b", "x", 2 * MIB)
    mailbox = rig.hosts["b"].mailboxes.open("x")

    def consumed_late(_, number):
        mailbox.reap()
        mailbox.consumed(number)

    monkeypatch.setitem(large.HANDLERS, Command.CONSUMED, consumed_late)
    rig.client("b", reading=True)
    rig.until_taken(letter)
    sender.flush(letter.run)
    rig.until(lambda: letter.run.confirmed or letter.run.failure)
    assert letter.run.failure is None


def test_a_read_that_outlasts_its_sender_s_patience_is_not_delivered():
    rig = Rig(providers=["rma"], bounds=ROOMY)
    sender, _ = rig.client("a"), rig.client("b", reading=True)
    rig.until_taken(sender.send("b", "x", 1))
    rig.transfer_time = 0.03
    letter = sender.send("b", "x", MIB)
    rig.run_for(0.02)
    rig.hosts["b"].pause()
    rig.until(lambda: letter.run.failure)  # and the sender uses its memory again
    rig.hosts["b"].resume()
    rig.run_for(2)
    assert letter.fate is None and not rig.hosts["b"].mailboxes["x"].holds_mail


@pytest.mark.parametrize("kind", ["mail", "get", "put"])
def test_rma_that_vanishes_from_a_working_path_is_repeated_in_frames(monkeypatch, kind):
    rig = Rig(providers=["rma"], bounds=ROOMY)
    a, b = rig.hosts.values()
    monkeypatch.setattr(fabric.Transfer, "_begin", lambda transfer: None)
    if kind == "mail":
        sender, _ = rig.client("a"), rig.client("b", reading=True)
        rig.until_taken(sender.send("b", "x", 3 * MIB), seconds=rig.peer_timeout)
    else:
        errand = Errand(a, b, b"data", write=kind == "put")
        a.run(errand.start)
        rig.until(lambda: errand.answers, seconds=rig.peer_timeout)
        assert errand.answers == [None]
    assert a.carriers[0].transfers


@pytest.mark.parametrize("provider", ["plain", "rma"])
def test_the_last_piece_of_a_sender_that_has_gone_can_wait_for_long(provider):
    rig = Rig(providers=[provider])
    letters, sender = fill(rig, rig.client("a", "first")), rig.client("a")
    letters.append(sender.send("b", "x", 900 * KIB))
    rig.run_for(0.5)
    sender.die()
    rig.run_for(4)
    rig.client("b", reading=True)
    rig.until_taken(*letters)


def test_waiting_mail_does_not_skip_to_a_restarted_node():
    rig = Rig()
    letters = fill(rig, rig.client("a"))
    rig.hosts["b"].daemon.kill()
    rig.boot("b")
    rig.client("b", reading=True)
    rig.until(lambda: letters[0].run.failure)
    assert isinstance(letters[0].run.failure, errors.PeerLost)
    assert not any(letter.fate for letter in letters)


def test_an_idle_route_goes_on_to_a_restarted_node():
    rig = Rig()
    sender = rig.client("a")
    rig.client("b", reading=True)
    rig.until_taken(sender.send("b", "x", 1))
    rig.run_for(0.1)
    rig.hosts["b"].daemon.kill()
    rig.boot("b")
    rig.until(rig.all_up)
    rig.client("b", reading=True)
    rig.until_taken(sender.send("b", "x", 1))


def test_a_full_mailbox_delays_nobody_else_and_is_called_stalled():
    rig = Rig()
    sender = rig.client("a")
    letters = fill(rig, sender)
    rig.client("b", "y", reading=True)
    rig.until_taken(sender.send("b", "y", 1), sender.send("b", "y", 3 * MIB), seconds=0.2)
    rig.until(lambda: rig.hosts["b"].mailboxes["x"].stalled)
    rig.client("b", reading=True)
    rig.until_taken(*letters)


def test_senders_to_a_full_mailbox_take_turns():
    rig = Rig()
    senders = [rig.client("a", f"s{n}") for n in range(20)]
    for sender in senders:
        for _ in range(20):
            sender.send("b", "x", 100 * KIB)
    rig.run_for(0.5)
    receiver = rig.client("b")
    for _ in range(200):
        rig.run_for(0.01)
        receiver.receive()
    shares = [
        sum(x.fate == "taken" for x in rig.letters if x.run.sender == sender.name)
        for sender in senders
    ]
    assert min(shares) >= 5, shares


def test_many_stalled_names_keep_their_bound_cost_little_and_stop_no_reader(monkeypatch):
    rig = Rig()
    sender, pool = rig.client("a"), rig.hosts["b"].mailboxes.store.pool
    for number in range(1500):
        sender.send("b", f"nobody{number}", 8 * KIB)
    rig.run_for(0.3)
    assert pool.unattended_limit - 32 * KIB < pool.unattended <= pool.unattended_limit
    reviews = []
    monkeypatch.setattr(Account, "review", lambda self: reviews.append(self) or self.serve())
    rig.run_for(2 * REVIEW_INTERVAL)
    assert 0 < len(reviews) < 500
    rig.client("b", reading=True)
    letters = [sender.send("b", "x", size) for size in (1, limits.EAGER_LIMIT, MIB)]
    rig.until_taken(*letters, seconds=1)


@pytest.mark.parametrize(("lane", "other"), [(MAIL, GROUP), (GROUP, MAIL)], ids=["mail", "group"])
def test_only_a_wait_in_its_own_lane_lets_a_large_message_past_the_daemon_s_bound(lane, other):
    rig, sender = Rig(bounds=ROOMY), Mock()
    words, host = rig.client("b").engine.session.words, rig.hosts["b"]
    pool, _ = host.mailboxes.store.room(lane)
    pool.used = pool.limit
    words[HUNGRY] = 1 << other
    host.run(host.mailboxes["x"].account(lane).request, sender, 3 * MIB)
    rig.run_for(3 * REVIEW_INTERVAL)
    assert host.mailboxes["x"].waiting_senders == 1
    words[HUNGRY] = 1 << lane
    rig.until(lambda: sender.granted.called)


def test_puts_survive_the_return_to_a_better_provider():
    def provider():
        errands.append(Errand(a, b, b"data", write=True))
        a.run(errands[-1].start)
        path = a.node.network.conversation("b").path
        return path and path.carrier.name

    rig, errands = Rig(providers=("rma", "rma too")), []
    a, b = rig.hosts.values()
    rig.transfer_time = 0.1
    rig.blocked = {("a", "b", "rma"), ("b", "a", "rma")}
    rig.until(lambda: provider() == "rma too")
    rig.blocked.clear()
    rig.until(lambda: provider() == "rma")
    rig.until(lambda: all(errand.answers for errand in errands))
    assert [errand.answers for errand in errands] == [[None]] * len(errands)


def test_purged_mail_that_a_request_had_matched_is_not_handed_back():
    rig = Rig()
    sender, receiver, host = rig.client("a"), rig.client("b"), rig.hosts["b"]
    receiver.lazy = True
    purged = sender.send("b", "x", 1)
    receiver.receive()
    rig.until(lambda: receiver.uncollected)
    host.run(host.mailboxes.purge, "x", purged.tag, (None, None), lambda count: None)
    later = fill(rig, sender)  # which makes a client take what it has not collected
    receiver.close()
    rig.client("b", reading=True)
    rig.until_taken(*later)
    assert purged.fate is None
