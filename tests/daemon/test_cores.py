"""A daemon that is short of time moves to the core of a client that waits for it."""

import contextlib
import os
import re
from math import inf

import pytest

import rml
from rml.daemon.cores import MOST_SOURCES, CoreChoice, Usage, move_to, own_usage
from rml.daemon.spinner import Source
from rml.ipc.segment import POLLS_ON
from rml.limits import MIB
from rml.testing import cluster
from tests.support.client_rig import program
from tests.support.faces import in_background
from tests.support.waiting import until

OWN, OTHER, REVIEW = 0, 1, 0.005
ALLOWED = os.sched_getaffinity(0)
several_cores = pytest.mark.skipif(len(ALLOWED) < 2, reason="there is only one core")


def client_on(core, offers):
    source = Source((0, 0), None, None)
    source.polls_on = lambda: None if core is None else (core, offers)
    return source


class Daemon:
    def __init__(self, refusal=None):
        self.now, self.used, self.moves, self._refusal = 0, Usage(OWN, 0, 0), [], refusal
        self.readings = 0
        self.choice = CoreChoice(self._usage, self._move)
        self.run(1)  # from which it measures

    def _usage(self):
        self.readings += 1
        return self.used

    def _move(self, cores):
        self.moves.append(cores)
        if self._refusal:
            raise self._refusal

    def run(self, reviews, waiting=(OTHER,), keeping=(), share=0.5, displaced=1, awake=True):
        sources = [Source((0, 0), None, None)]  # an endpoint
        sources += [client_on(core, offers=True) for core in waiting]
        sources += [client_on(core, offers=False) for core in keeping]
        for _ in range(reviews):
            self.now += REVIEW
            seconds = self.used.seconds + share * REVIEW
            self.used = Usage(OWN, seconds, self.used.displaced + displaced)
            self.choice.review(self.now, awake, sources)
        return self.moves


def test_it_gives_the_scheduler_time_before_each_move():
    daemon = Daemon()
    assert [len(daemon.run(1)) for _ in range(4)] == [0, 1, 1, 2]
    assert daemon.moves == [{OTHER}] * 2


@pytest.mark.parametrize(("calm", "moves"), [(3, 1), (5, 0)])
def test_only_a_shortage_that_soon_comes_again_counts(calm, moves):
    daemon = Daemon()
    daemon.run(1)
    daemon.run(calm, share=1)
    assert len(daemon.run(1)) == moves


def test_it_moves_as_soon_as_a_busy_client_waits():
    daemon = Daemon()
    assert daemon.run(5, waiting=[None]) == []
    assert daemon.run(1, waiting=[None, OTHER]) == [{OTHER}]


@pytest.mark.parametrize(
    "reason",
    [
        {"share": 0.9},
        {"displaced": 0},
        {"awake": False},
        {"waiting": [OWN, OTHER]},
        {"keeping": [OWN]},
        {"waiting": [], "keeping": [OTHER]},
        {"waiting": [OTHER] * MOST_SOURCES},
    ],
    ids=[
        "it has enough",
        "the host takes the time",
        "it sleeps",
        "beside a client",
        "beside one that offers nothing",
        "no offer",
        "a crowd",
    ],
)
def test_reasons_to_stay(reason):
    assert Daemon().run(10, **reason) == []


def test_it_measures_nothing_between_sleeps_nor_across_one():
    daemon = Daemon()
    daemon.run(10, awake=False)
    assert daemon.readings == 1
    assert [len(daemon.run(1)) for _ in range(3)] == [0, 0, 1]


def test_a_refusal_ends_the_moves_and_not_the_daemon(caplog):
    caplog.set_level("INFO")
    assert Daemon(PermissionError("a filter")).run(10) == [{OTHER}]
    assert caplog.text.count("a filter") == 1


@pytest.fixture
def visited(monkeypatch):
    """The core that the caller is on after each change of its affinity."""
    cores, set_affinity = [], os.sched_setaffinity

    def watched(thread, mask):
        set_affinity(thread, mask)
        cores.append(own_usage().core)

    monkeypatch.setattr(os, "sched_setaffinity", watched)
    return cores


@several_cores
@pytest.mark.parametrize("core", [min(ALLOWED), max(ALLOWED)], ids=["first", "last"])
def test_a_move_binds_nothing(core, visited):
    # A thread's affinity is its own.
    moved = in_background(lambda: move_to({core, 2**63}) or os.sched_getaffinity(0))
    assert moved.result() == ALLOWED
    assert visited[0] == core


@several_cores
@pytest.mark.parametrize("wanted", [{max(ALLOWED)}, ALLOWED], ids=["another", "any"])
def test_a_bound_daemon_stays_bound(wanted):
    def move():
        os.sched_setaffinity(0, {min(ALLOWED)})
        move_to(wanted)
        return os.sched_getaffinity(0), own_usage().core

    assert in_background(move).result() == ({min(ALLOWED)}, min(ALLOWED))


ALWAYS_CROWDED = """
import itertools, sys
from rml.daemon import cores

class Crowded(cores.CoreChoice):
    def __init__(self):
        times = itertools.count()
        move = lambda to: print(f"moves to {to}", file=sys.stderr, flush=True)
        super().__init__(lambda: cores.Usage(-1, 0, next(times)), move)

    def review(self, now, awake, sources):
        super().review(now, True, sources)

cores.CoreChoice = Crowded
"""

WAITS_FOR_ROOM = """
import contextlib, os
os.sched_setaffinity(0, {int(sys.argv[1])})
client, full = rml.connect(), rml.connect("full")
for _ in range(5000):
    with contextlib.suppress(rml.Timeout):
        client.send("a/full", 0, bytes(100_000), timeout=0.02)
"""


def test_a_daemon_learns_where_its_client_waits(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ALWAYS_CROWDED)
    settings = {"env": {"PYTHONPATH": str(tmp_path)}, "mailbox_limit": "1MiB", "hot_window": "10ms"}
    with cluster(1, **settings) as (node,):
        earlier = len(node.log())  # the cluster's own clients have waited too
        with program(node, WAITS_FOR_ROOM, max(ALLOWED)):
            moves = until(lambda: re.findall(r"moves to (.*)\n", node.log()[earlier:]))
    assert set(moves) == {str({max(ALLOWED)})}


@pytest.mark.parametrize(
    ("latest", "own_core", "offered"),
    [(64, inf, False), (64, -inf, True), (MIB, inf, True)],
    ids=["small, on a shared core", "small, on its own", "large"],
)
def test_when_a_receive_offers_its_core(latest, own_core, offered):
    with cluster(1, hot_window="10ms") as (node,), node.connect("me") as client:
        words, seen = client._session.segment.words, set()
        client.send("a/me", 0, bytes(latest))
        client.recv()
        client._session.port.own_core = own_core

        def wait_often():
            for _ in range(100):
                with contextlib.suppress(rml.Timeout):
                    client.recv(timeout=0.0005)
            client.recv(timeout=0.05)

        def wait_and_watch():
            waiting = in_background(wait_often)
            while not waiting.done():
                seen.add(words[POLLS_ON])
            assert isinstance(waiting.exception(), rml.Timeout) and not words[POLLS_ON]
            return offered in offers()

        def offers():
            return {(word - 1) % 2 == 1 for word in seen if word}

        until(wait_and_watch)
        assert (True in offers()) == offered
