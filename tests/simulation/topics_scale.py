"""What topics cost the busiest daemon, by counting, in clusters of up to 4,096 nodes.

python -m tests.simulation.topics_scale

The real code of topics runs on daemons that pass calls at once, with no frames beneath. One table
stands in for all copies of the directory, and only the publisher's node listens to it.
"""

from collections import deque

from rml import limits
from rml.formats import records, topics
from rml.fragment import frame
from rml.fragment.fifo import Fifo
from rml.fragment.multiplexer import Multiplexer, Sleeper
from rml.protocol.dispatch import FIELDS
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Traffic
from rml.protocol.links.listings import TOPIC
from rml.protocol.mailboxes.store import Bounds
from rml.protocol.shapes import decoder, fields_of
from rml.protocol.timers import Timers
from rml.protocol.topics.topics import Topics

_decoders = {}


class Daemon:
    """It stands in for its network, its membership, its directory and a subscriber too."""

    peer_timeout = limits.PEER_TIMEOUT

    def __init__(self, world, name):
        self.world, self.name, self.ident = world, name, name.encode().ljust(8)
        self.membership = self.me = self
        self.timers, self.get = world.timers, world.daemons.get
        self.conversations, self.listeners = {}, {}
        self.topics = Topics(self, self, Bounds())
        self.running = True
        self.calls = self.bytes = self.received = 0  # calls and bytes count both ways
        self.words, self.unshown = [0, 0], {}

    def state(self, node):
        return "up"

    def obstacle(self, node):
        return None

    def conversation(self, node):
        if node not in self.conversations:
            self.conversations[node] = Conversation(node, Multiplexer(Sleeper(Fifo())), Traffic())
        return self.conversations[node]

    def put(self, key, info):
        self.world.origin.listeners[TOPIC](key.name, f"{self.name}/", info, "")

    def when_current(self, action):
        action()

    when_spread = when_current

    def write(self, large, index, label, batch):
        self.received += 1
        return True

    def dispatch(self, conversation, chunk):
        kind, body = chunk.kind, chunk.copy()
        if kind == frame.PART:
            for whole in conversation.join_parts(chunk.subject, chunk.argument, body):
                self.dispatch(conversation, whole)
        elif kind == Call.PING:
            conversation.answer(chunk.argument, None)
        elif kind == Call.ANSWER:
            conversation.answered(chunk.argument, False, body)
        else:
            handler = self.topics.handlers[kind]
            if kind not in _decoders:
                _decoders[kind] = decoder(*(FIELDS.get(kind) or fields_of(handler).values()))
            handler(conversation, *_decoders[kind](body))


class Cluster:
    """Every node but the first subscribes."""

    def __init__(self, size):
        self.timers = Timers(0.0)
        self.daemons = {}
        for number in range(size):
            self.daemons[f"n{number}"] = Daemon(self, f"n{number}")
        self.origin, *self.others = self.daemons.values()
        for daemon in self.others:
            daemon.topics.subscribe(daemon, "t", 1000, lambda: None)
        self.publisher = self.origin.topics.add_publisher("p", lambda limit: None)
        self.published = 0

    def publish(self, seconds=0.1):
        self.published += 1
        heading = records.encode(topics.TOPIC, b"t")
        self.publisher.take(heading + records.encode(topics.MESSAGE, bytes(64)))
        end = self.timers.now + seconds
        while self.timers.now < end:
            self._deliver()
            self.timers.run(min(self.timers.deadline, end))

    def _deliver(self):
        senders = deque(self.daemons.values())
        while senders:
            sender = senders.popleft()
            for node, conversation in sender.conversations.items():
                receiver = self.daemons[node]
                while conversation.outgoing.queued:
                    chunks = conversation.outgoing.take(limits.MIB, False)
                    senders.append(receiver)
                    for chunk in chunks if sender.running and receiver.running else ():
                        for daemon in sender, receiver:
                            daemon.calls += 1
                            daemon.bytes += chunk.size
                        receiver.dispatch(receiver.conversation(sender.name), chunk)

    def cost_of(self, action):
        """The busiest daemon's calls and bytes."""
        for daemon in self.daemons.values():
            daemon.calls = daemon.bytes = 0
        action()
        assert all(each.received == self.published for each in self.others if each.running)
        daemons = self.daemons.values()
        return max(each.calls for each in daemons), max(each.bytes for each in daemons)


def costs(size):
    cluster = Cluster(size)
    planting = cluster.cost_of(cluster.publish)
    message = cluster.cost_of(cluster.publish)
    peers = max(len(each.conversations) for each in cluster.daemons.values())
    cluster.others[1].running = False  # a relay on the second level
    repair = cluster.cost_of(lambda: cluster.publish(limits.PEER_TIMEOUT / 4))
    return {"a message": message, "peers": peers, "the first": planting, "a relay stops": repair}


if __name__ == "__main__":
    print("the busiest daemon's (calls, bytes), sent and received")
    for size in (16, 64, 256, 1024, 4096):
        print(f"{size:5} nodes:", costs(size))
