"""Offers, and finding and watching them."""

import pytest

import rml
import rml.testing
from rml import limits
from tests.support.client_rig import PATIENCE
from tests.support.faces import CUT_SHORT, in_background
from tests.support.traffic import bugs_logged
from tests.support.waiting import until


def next_events(client, count):
    events = client.events(timeout=PATIENCE)
    return [tuple(next(events)) for _ in range(count)]


def test_an_offer_is_seen_everywhere_once_it_has_returned(nodes, attach, unique):
    clients = [attach(node) for node in nodes]
    for offerer in clients:
        for info in ({"cores": 4}, None):
            offerer.offer(unique, info, timeout=PATIENCE)
            assert [each.find(unique, timeout=PATIENCE) for each in clients] == 3 * [
                {offerer.address: info}
            ]
        assert clients[0].services(timeout=PATIENCE)[unique] == {offerer.address: None}
        offerer.withdraw(unique, timeout=PATIENCE)
        assert [each.find(unique, timeout=PATIENCE) for each in clients] == [{}, {}, {}]


def test_find_waits_for_enough(nodes, face, attach, unique):
    seeker, first, second = (attach(node) for node in nodes)
    first.offer(unique, 1)
    assert face.cut_short(0.01, seeker.find, unique, 2) is CUT_SHORT
    finding = in_background(seeker.find, unique, at_least=2, timeout=PATIENCE)
    second.offer(unique, 2)
    assert finding.result(PATIENCE) == {first.address: 1, second.address: 2}


def test_a_watch_gives_those_present_and_then_each_change(nodes, attach, unique):
    watcher, closes, aborts, stays = (attach(nodes[index]) for index in (0, 0, 1, 2))
    closes.offer(unique)
    watcher.watch(service=unique, timeout=PATIENCE)
    event = next(watcher.events(timeout=0))
    assert (*event, event.service) == (closes.address, "up", unique)
    for offerer in (aborts, stays, stays):
        offerer.offer(unique, offerer.name)
    stays.offer(unique, "new info is no event")
    stays.withdraw(unique)
    closes.close()
    assert next_events(watcher, 4) == [
        *((aborts.address, "up"), (stays.address, "up")),
        *((stays.address, "left"), (closes.address, "left")),
    ]
    aborts.abort()
    assert next_events(watcher, 1) == [(aborts.address, "lost")]
    watcher.unwatch(service=unique)
    stays.offer(unique)
    watcher.watch("a")
    event = next(watcher.events(timeout=PATIENCE))
    assert (*event, event.service) == ("a", "up", None)


def test_bad_arguments_are_refused(nodes):
    with nodes[0].connect() as client:
        with pytest.raises(ValueError, match="bad service name"):
            client.offer("two words")
        with pytest.raises(ValueError, match="may take 16384 bytes"):
            client.offer("x", bytes(limits.OFFER_INFO))
        with pytest.raises(ValueError, match="at_least"):
            client.find("x", -1)
        with pytest.raises(TypeError, match="a target, or else a service"):
            client.watch("a", service="x")


@pytest.mark.slow
def test_services_outlive_the_root_and_reach_a_node_that_comes_later():
    with rml.testing.cluster(3, peer_timeout=2) as (root, b, c):
        first, second, watcher = root.connect("first"), b.connect("second"), c.connect()
        first.offer("farm")
        second.offer("farm")
        watcher.watch(service="farm")
        root.kill()
        watcher.offer("farm", timeout=PATIENCE)
        assert watcher.address in second.find("farm")
        # Each node finds for itself that the root is lost.
        until(lambda: sorted(second.find("farm")) == ["b/second", watcher.address])
        assert set(next_events(watcher, 4)[2:]) == {("a/first", "lost"), (watcher.address, "up")}
        c.restart()
        with c.connect() as newcomer:
            until(lambda: ("b", "up") in newcomer.nodes())
            assert newcomer.find("farm", timeout=PATIENCE) == {"b/second": None}
            newcomer.watch(service="farm")
            b.stop()
            assert next_events(newcomer, 2)[1] == ("b/second", "left")
        assert not bugs_logged(b) and not bugs_logged(c)
        for client in first, second, watcher:
            client.abort()
