"""Several cards, on simulated nodes: pairing, spreading and failing."""

import itertools
import os
import random

import pytest

from rml.limits import KIB, MIB, PIECE
from rml.protocol.links.pairing import pair_cards
from rml.protocol.mailboxes.store import Bounds
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.sealing import is_sealed
from tests.simulation.cards import MailOnCards, RegionsOnCards
from tests.simulation.rig import Rig
from tests.support.marks import slow_after

ROOMY = Bounds(mailbox=64 * MIB, daemon=256 * MIB)
RATE = 1e8
SEEDS = slow_after(0, range(int(os.environ.get("RML_SEEDS", 150)) * 2 // 5), in_ci=2)
by_frames_and_by_rma = pytest.mark.parametrize("provider", ["plain", "rma"])


def member(*hosts):
    adverts = [Advert("tcp", "ipv4", b"", f"{h}:9", loopback=h.startswith("127.")) for h in hosts]
    return Member.new("n", 0, ("h", 1), adverts, bytes)


@pytest.mark.parametrize(
    ("ours", "theirs", "pairs"),
    [
        ("10.1.0.1 10.2.0.1", "10.2.7.2 10.1.7.2", {"tcp": "tcp#2", "tcp#2": "tcp"}),
        ("10.0.0.1 10.0.0.200", "10.0.0.201 10.0.0.2", {"tcp": "tcp", "tcp#2": "tcp#2"}),
        ("10.2.0.1", "10.1.0.2 10.2.0.2", {"tcp": "tcp#2"}),
        ("[fd01::1] [fd02::1]", "[fd02::2]", {"tcp#2": "tcp"}),
        ("lid-3 lid-4", "lid-9 lid-8 lid-7", {"tcp": "tcp", "tcp#2": "tcp#2"}),
    ],
)
def test_cards_pair_by_network_and_then_by_order(ours, theirs, pairs):
    assert pair_cards(member(*ours.split()), member(*theirs.split())) == pairs


def test_both_nodes_arrive_at_the_same_pairs():
    chance = random.Random(0)
    members = [
        member(*(f"10.{chance.randrange(4)}.0.1" for _ in range(chance.randint(1, 5))))
        for _ in range(25)
    ]
    for one, other in itertools.combinations(members, 2):
        assert pair_cards(one, other) == {v: k for k, v in pair_cards(other, one).items()}


def test_one_card_beyond_loopback_seals_them_all():
    home, out = member("127.0.0.1", "127.0.0.2"), member("127.0.0.1", "10.0.0.1")
    assert not is_sealed(home, home, "tcp") and is_sealed(home, out, "tcp")


class Cards(Rig):
    def __init__(self, provider, *rates):
        super().__init__(providers=[provider] * len(rates), bounds=ROOMY, peer_timeout=5)
        self.send_time = self.transfer_time = 0.0001
        for host in self.hosts.values():
            for carrier, rate in zip(host.carriers, rates, strict=True):
                carrier.rate = rate
        self.sender, _ = self.client("a"), self.client("b", reading=True)
        self.transfer(8)

    @property
    def link(self):
        return self.hosts["a"].node.network.link("b")

    @property
    def rails(self):
        return self.link.conversation.spread.rails

    def begin(self, count, size=MIB):
        return [self.sender.send("b", "x", size) for _ in range(count)]

    def transfer(self, count, size=MIB):
        """Bytes a simulated second."""
        began = self.now
        self.until_taken(*self.begin(count, size))
        return count * size / (self.now - began)

    def block(self, rail):
        self.blocked |= {("a", "b", rail.path.card), ("b", "a", rail.path.card)}


@by_frames_and_by_rma
@pytest.mark.parametrize("shares", [(1, 1), (1, 3), (1, 1, 1, 1), (1, 0.01)])
def test_each_card_carries_what_it_can(provider, shares):
    rig = Cards(provider, *(RATE * share for share in shares))
    assert rig.transfer(120) > 0.75 * RATE * sum(shares)
    assert not rig.link.traffic.replays


def test_the_end_of_a_message_does_not_wait_for_a_slow_card():
    rig = Cards("rma", RATE, RATE / 100)
    assert rig.transfer(60, 2 * PIECE + 8 * KIB) > 0.9 * RATE


@by_frames_and_by_rma
@pytest.mark.parametrize("main", [True, False])
def test_a_card_fails_in_mid_transfer_and_returns(provider, main):
    rig = Cards(provider, RATE, RATE)
    rail = next(each for each in rig.rails if (each.path is rig.link.path) == main)
    letters = rig.begin(20)
    rig.until(lambda: letters[3].fate)
    rig.block(rail)
    rig.until_taken(*letters, seconds=1.5)
    assert rail.failed and rig.link.path is not rail.path
    assert rig.transfer(20) > 0.8 * RATE
    rig.blocked.clear()
    far_rails = rig.hosts["b"].node.network.link("a").conversation.spread.rails
    rig.until(lambda: rig.transfer(1) and all(each.up for each in [rail, *far_rails]))
    assert rig.transfer(40) > 1.6 * RATE


def test_small_puts_do_not_make_a_card_seem_slow():
    rig = Cards("rma", RATE, RATE)
    rail = rig.rails[0]
    for _ in range(100):
        ticket = rail.load(1)
        rig.run_for(0.001)
        rig.hosts["a"].run(rail.receipt, ticket)
    assert rig.transfer(40) > 1.6 * RATE


def test_a_paused_peer_costs_no_card():
    rig = Cards("plain", RATE, RATE)
    letters = rig.begin(10)
    rig.hosts["b"].pause()
    rig.run_for(2)
    rig.hosts["b"].resume()
    rig.until_taken(*letters)
    assert all(rail.failed_at < 0 for rail in rig.rails)


def test_a_card_that_keeps_failing_rests_for_longer():
    rig, rests = Cards("plain", RATE, RATE), []
    rail = rig.rails[1]
    for _ in range(3):
        rig.block(rail)
        rig.until(lambda: rig.transfer(2) and rail.failed)
        rig.blocked.clear()
        rig.until(lambda: rig.transfer(1) and rig.run_for(0.2) is None and rail.up)
        rests.append(rail.rest)
    assert rests == [0.5, 1, 2]


@pytest.mark.parametrize("seed", SEEDS)
def test_mail_under_seeded_faults(seed):
    assert any(letter.fate == "taken" for letter in MailOnCards(seed).play().letters)


@pytest.mark.parametrize("seed", SEEDS)
def test_regions_under_seeded_faults(seed):
    assert any(errand.answers == [None] for errand in RegionsOnCards(seed).play().errands)
