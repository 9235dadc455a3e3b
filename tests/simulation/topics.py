"""Seeded faults against real publishers and subscribers, while both come and go.

Each subscription gets each publisher's messages in order, and none twice. What it gets and what it
is told that it has missed add up to what it was owed. Under mild faults it misses nothing.
"""

import struct
from collections import deque
from dataclasses import dataclass, field

from rml import limits
from rml.formats.topics import matches
from rml.protocol.links.listings import TOPIC
from rml.protocol.mailboxes.store import Bounds

from .clients import NOISE, Client
from .scenario import LAYOUTS, Scenario

TOPICS = ("a", "ab", "abc", "b")
PATTERNS = (*TOPICS, "a", "*", "a*", "ab*")
SIZES = (8, 8, 8, 64, 64, 5000, limits.EAGER_LIMIT, limits.EAGER_LIMIT + 1, 700 * limits.KIB)
ROOMY = Bounds(mailbox=64 * limits.MIB, daemon=256 * limits.MIB)
CRAMPED = Bounds(mailbox=limits.MIB, daemon=2 * limits.MIB)
MANY = 10**6
_SERIAL = struct.Struct("<Q")


@dataclass(eq=False)
class Post:
    """Its serial number is its place in the list of all posts, and decides its bytes."""

    serial: int
    author: "Peer"
    topic: str
    size: int
    retain: bool
    joined: bool  # its node knew the cluster
    published: bool = False

    @property
    def data(self):
        return _SERIAL.pack(self.serial) + NOISE[self.serial * 61 % limits.MIB :][: self.size - 8]


@dataclass(eq=False)
class Reading:
    peer: "Peer"
    pattern: str
    keep: int
    eager: bool  # or it makes no call until the end
    feed: object = None
    first: int = 0  # the first post that it is owed
    strangers: list = field(default_factory=list)  # hosts that had not heard of it by then
    got: list = field(default_factory=list)
    missed: int = 0
    latest: dict = field(default_factory=dict)  # by author

    def check(self, message):
        post = self.peer.posts[_SERIAL.unpack_from(message.view)[0]]
        author = post.author
        assert (message.topic, message.source) == (post.topic, f"{author.host.name}/{author.name}")
        assert matches(self.pattern, post.topic), "it is of another topic"
        intact = message.data == post.data
        assert intact, f"post {post.serial} is corrupt"
        assert post.serial > self.latest.get(author, -1), f"post {post.serial} is out of order"
        self.latest[author] = post.serial
        self.got.append(post)
        self.missed += message.missed


class Peer(Client):
    def __init__(self, host, name, posts):
        self.posts, self.unfinished = posts, deque()
        super().__init__(host, name, [])

    def publish(self, topic, size=8, retain=False, joined=True):
        def published(operation):
            self.unfinished.remove(post)
            post.published = operation.error is None

        post = Post(len(self.posts), self, topic, size, retain, joined)
        self.posts.append(post)
        self.unfinished.append(post)
        self._begin(published, self.engine.publisher.publish, topic, post.data, retain)
        self._rest()
        return post

    def subscribe(self, pattern, keep=MANY, eager=True):
        def subscribed(operation):
            reading.feed, reading.first = operation.collect(), len(self.posts)
            hosts = self.world.hosts.values()
            reading.strangers = [host for host in hosts if not self._is_known(host, pattern)]
            if reading.eager:
                self._read(reading)

        reading = Reading(self, pattern, keep, eager)
        self._begin(subscribed, self.engine.subscriptions.subscribe, pattern, keep)
        self._rest()
        return reading

    def _is_known(self, host, pattern):
        ours, theirs = (
            each.node.directory.listed(TOPIC).get(pattern, {}).get(f"{self.host.name}/")
            for each in (self.host, host)
        )
        return ours == theirs

    def catch_up(self, reading):
        if not reading.eager:
            reading.eager = True
            self._read(reading)
            self._rest()

    def _read(self, reading):
        def received(operation):
            if operation.error is None:
                reading.check(operation.collect())
            if reading.feed.cursor is not None:
                assert operation.error is None, operation.error
                self._read(reading)

        self._begin(received, reading.feed.next)

    def unsubscribe(self, reading):
        self._within(self.engine.subscriptions.unsubscribe, reading.feed)
        self._rest()


class Topics(Scenario):
    # The last has so many nodes that some relay for others.
    layouts = (*LAYOUTS[::2], *[dict.fromkeys("abcdefgh", ("plain",))] * 2)

    def __init__(self, seed):
        self.cramped = seed % 4 == 3
        super().__init__(seed, bounds=CRAMPED if self.cramped else ROOMY)
        self.posts, self.readings, self.peers = [], [], []
        self.joined = set()

    def recover(self):
        super().recover()
        self.joined.update(self.world.hosts.values())
        if not self.peers:  # these are owed every post, so their count can be checked exactly
            for host in self.world.hosts.values():
                self.readings.append(self.peer(host).subscribe(self.random.choice(["a", "a*"])))
            self.world.run_until(lambda: all(each.feed for each in self.readings), 10, "no wave")

    def peer(self, host):
        self.peers.append(Peer(host, f"p{len(self.peers)}", self.posts))
        return self.peers[-1]

    def act(self, host):
        here = [peer for peer in self.peers if peer.host is host and not peer.closed]
        peer = self.random.choice(here) if here and self.random.random() < 0.9 else self.peer(host)
        actions = [self.publish, self.subscribe, self.unsubscribe, self.go]
        self.random.choices(actions, [12, 4, 3, 0.5])[0](peer)

    def publish(self, peer):
        for _ in range(self.random.choice([1, 1, 3, 10])):
            size = self.random.choice(SIZES[: self.random.choice([5, 5, None])])
            retain = self.random.random() < 0.15
            peer.publish(self.random.choice(TOPICS), size, retain, peer.host in self.joined)

    def subscribe(self, peer):
        keep, eager = self.random.choice([(MANY, True), (MANY, True), (MANY, False), (3, False)])
        self.readings.append(peer.subscribe(self.random.choice(PATTERNS), keep, eager))

    def unsubscribe(self, peer):
        if readings := [each for each in self.readings if each.peer is peer and each.feed]:
            reading = self.random.choice(readings)
            if reading.first or self.random.random() < 0.2:
                self.readings.remove(reading)
                peer.unsubscribe(reading)

    def go(self, peer):
        self.random.choice([peer.close, peer.die])()

    def check_nothing_waits_on(self, dead):
        for host in self.others(dead):
            for audience in host.node.topics._origin.audiences.values():
                assert not any(dead.name in cohort.wants for cohort in audience.cohorts)

    def conclude(self):
        peers = [peer for peer in self.peers if peer.host.running and not peer.closed]
        readings = [each for each in self.readings if each.peer in peers]
        self.world.run_until(lambda: not any(p.unfinished for p in peers), 30, "a publisher waits")
        self.wait(1)
        assert all(each.feed for each in readings), "a subscriber waits"
        for reading in readings:
            reading.peer.catch_up(reading)
        self.wait(0.5)
        last = self.peer(self.any_host())  # each gap is told with a message after it
        ends = [last.publish(topic) for topic in TOPICS]

        def all_have_ends():
            owed = ((r, end) for r in readings for end in ends if matches(r.pattern, end.topic))
            return all(end in reading.got or reading.keep < MANY for reading, end in owed)

        self.world.run_until(all_have_ends, 10, "the last posts did not arrive")
        self.wait(0.2)
        for reading in readings:
            self._check_count(reading)
        self._check_retained(peers)
        for peer in self.peers:
            if peer.host.running and not peer.closed:
                peer.close()

    def _check_count(self, reading):
        posts = [post for post in self.posts if matches(reading.pattern, post.topic)]
        owed = [
            post
            for post in posts
            if post.serial >= reading.first and post.published and post.joined
            if post.author.host.running and post.author.host not in reading.strangers
        ]
        lacking, unseen = len({*owed} - {*reading.got}), len({*posts} - {*reading.got})
        assert lacking <= reading.missed <= unseen, (lacking, reading.missed, unseen)
        if self.excuses.isdisjoint(self.layout):
            assert not reading.strangers, "subscribe has returned too soon"
            assert self.cramped or reading.keep < MANY or not reading.missed, "a needless loss"

    def _check_retained(self, peers):
        retained = {(p.author, p.topic): p for p in self.posts if p.retain and p.published}
        values = [post for post in retained.values() if post.author in peers]
        hosts = self.world.hosts.values()
        late = [self.peer(host).subscribe(self.random.choice(PATTERNS)) for host in hosts]
        self.wait(2)
        for reading in late:
            expected = {post for post in values if matches(reading.pattern, post.topic)}
            assert {*reading.got} <= expected, "a value outlives its publisher, or is replaced"
            assert self.cramped or {*reading.got} == expected, "a retained value does not come"

    def holdings(self, host):
        topics = host.node.topics
        return {
            "room": topics.room.used or topics.room.backlogs or topics._origin.orphaned,
            "trees": topics._forks or topics._branches.by_tree,
            "audiences": topics._origin.audiences,
            "conversations in use": host.conversations_in_use(),
        }
