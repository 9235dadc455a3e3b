"""The real code of groups on daemons that pass calls, with no frames or heartbeats beneath.

That is cheap enough to stop a run at every call, and to have a thousand nodes. It promises less
than links do: each daemon notices a loss in its own time, and no relay goes round a cut.
"""

import functools
import heapq
import itertools
import math
import random
from collections import Counter, deque
from types import SimpleNamespace

from rml import errors, limits
from rml.fragment import frame
from rml.fragment.fifo import Fifo
from rml.fragment.multiplexer import Multiplexer, Sleeper
from rml.protocol.flows.table import FlowTable
from rml.protocol.groups.rendezvous import Rendezvous
from rml.protocol.groups.seats import Groups
from rml.protocol.links.calls import RESULTS, Call
from rml.protocol.links.conversation import Conversation, Traffic
from rml.protocol.node import group_handlers
from rml.protocol.shapes import decoder, fields_of
from rml.protocol.timers import Timers

LATENCY = 0.0001


@functools.cache
def _decoder(function):
    return decoder(*fields_of(function).values())


class Daemon:
    """One life. It stands in for its network and its membership too."""

    def __init__(self, world, name):
        self.world, self.name, self.peer_timeout = world, name, world.peer_timeout
        self.incarnation = next(world.serials)
        self.ident = self.incarnation.to_bytes(8)
        self.membership = self.me = self
        self.running = True
        self.timers = Timers(world.now)
        self.lives = {name: self}  # where it knows better than `world.firsts`
        self.lost = set()
        self.epochs = Counter()  # by daemon, as are the next two
        self.conversations = {}
        self.outboxes = {}
        self.loopback = self._with(self)
        self.calls = 0  # that it has sent or received
        self._next_turn = math.inf
        self.populate()

    def populate(self):
        groups, rendezvous = Groups(self, FlowTable()), Rendezvous(self)
        self.node = SimpleNamespace(groups=groups, rendezvous=rendezvous)
        self.handlers, self.node_changed = group_handlers(groups, rendezvous), groups.node_changed

    def get(self, node):
        return self.lives.get(node) or self.world.firsts.get(node)

    def root(self):
        known = (each for each in self.world.lives if self.get(each.name) is each)
        return next(each.name for each in known if each.name not in self.lost)

    def state(self, node):
        return "lost" if node in self.lost else "up"

    def obstacle(self, node):
        return errors.PeerLost(f"node {node} is lost", node) if node in self.lost else None

    def conversation(self, node):
        assert node not in self.lost
        return self._with(self.get(node))

    def _with(self, peer):
        if peer not in self.conversations:
            self.conversations[peer] = Conversation(
                peer.name, Multiplexer(Sleeper(Fifo())), Traffic()
            )
        return self.conversations[peer]

    def conversations_in_use(self):
        return [each for each in self.conversations.values() if each.in_use]

    def run(self, call, *arguments):
        if not self.running:
            return
        world = self.world
        self.timers.now = world.now
        call(*arguments)
        for peer, conversation in self.conversations.items():
            while conversation.outgoing.queued:
                for chunk in conversation.outgoing.take(limits.MIB, False):
                    self._send(peer, chunk)
        if (due := max(self.timers.deadline, world.now)) < self._next_turn:
            self._next_turn = due
            world.at(due, self.run, self._turn)

    def _turn(self):
        if self.world.now >= self._next_turn:
            self._next_turn = math.inf
            self.timers.run(self.world.now)

    # Passing calls.

    def _send(self, peer, chunk):
        """Without a chunk, it only tells of the epoch."""
        outbox = self.outboxes.setdefault(peer, deque())
        outbox.append((self.epochs[peer], chunk))
        if len(outbox) == 1:
            self.world.after(self.world.travel_time(self, peer), self._deliver, peer)

    def _deliver(self, peer):
        world, outbox = self.world, self.outboxes[peer]
        if not (self.running and peer.running):
            outbox.clear()
        elif world.is_cut(self, peer) or self.name in peer.lost or peer.get(self.name) is not self:
            world.held.append((self._deliver, peer))
        else:
            message = outbox.popleft()
            if outbox:
                world.after(world.travel_time(self, peer) / 10, self._deliver, peer)
            peer.run(peer._receive, self, *message)
            world.count_step()

    def _receive(self, peer, epoch, chunk):
        if epoch > self.epochs[peer]:
            self.end_epoch(peer, f"node {peer.name} had given this node up", epoch)
        if epoch < self.epochs[peer]:
            self._send(peer, None)
        elif chunk is not None:
            self.calls, peer.calls = self.calls + 1, peer.calls + 1
            self._dispatch(self._with(peer), chunk)

    def _dispatch(self, conversation, chunk):
        kind, body = chunk.kind, chunk.copy()
        if kind == frame.PART:
            for whole in conversation.join_parts(chunk.subject, chunk.argument, body):
                self._dispatch(conversation, whole)
        elif kind in (Call.ANSWER, Call.FAILURE):
            conversation.answered(chunk.argument, kind == Call.FAILURE, body)
        else:
            handler = self.handlers[kind]
            respond = [functools.partial(conversation.answer, chunk.argument)] * (kind in RESULTS)
            handler(conversation, *respond, *_decoder(handler.__func__)(body))

    # Losses.

    def end_epoch(self, peer, why, epoch=None):
        self.epochs[peer] = epoch or self.epochs[peer] + 1
        if conversation := self.conversations.pop(peer, None):
            if epoch is None:
                self._send(peer, None)
            conversation.end(errors.PeerLost(why, peer.name))

    def notice(self, name):
        """Brings its view of that node up to date."""
        former, present = self.get(name), self.world.hosts[name]
        was_lost, lost = name in self.lost, not present.running or self.world.is_cut(self, present)
        self.lives[name] = present
        (self.lost.add if lost else self.lost.discard)(name)
        if former is not present or (lost and not was_lost):
            self.end_epoch(former, f"node {name} is lost")
        if former is not present or lost != was_lost:
            self.node_changed(name)
        if not lost:
            self.world.release()


class Exchange:
    def __init__(self, seed, names, peer_timeout=2.0, kind=Daemon):
        self.kind = kind
        self.random = random.Random(seed)
        self.peer_timeout = peer_timeout
        self.now = 0.0
        self.serials = itertools.count(1)
        self.steps = 0  # calls delivered
        self.at_step = {}  # what is to happen then
        self.lateness = 0  # the chance that a call takes very long
        self.cuts = set()  # pairs of names, both ways round
        self.held = []
        self._events = []
        self.firsts = {name: kind(self, name) for name in names}
        self.hosts = dict(self.firsts)
        self.lives = list(self.firsts.values())  # oldest first

    def at(self, when, *call):
        heapq.heappush(self._events, (when, next(self.serials), call))

    def after(self, seconds, *call):
        self.at(self.now + seconds, *call)

    def run_for(self, seconds):
        end, most = self.now + seconds, self.steps + 20_000 + 300 * len(self.hosts)
        while self._events and self._events[0][0] <= end:
            self.now, _, (call, *arguments) = heapq.heappop(self._events)
            call(*arguments)
            assert self.steps < most, "the daemons talk for ever"
        self.now = end

    def count_step(self):
        self.steps += 1
        for action in self.at_step.pop(self.steps, ()):
            action()

    def travel_time(self, sender, receiver):
        if sender is not receiver and self.random.random() < self.lateness:
            return self.random.uniform(0, self.peer_timeout / 5)
        return self.random.uniform(0.5, 1.5) * LATENCY * (sender is not receiver)

    def is_cut(self, one, other):
        return (one.name, other.name) in self.cuts

    def release(self):
        held, self.held = self.held, []
        for call in held:
            self.after(LATENCY, *call)

    # Faults.

    def _spread(self, pairs, soonest, latest):
        for one, other in pairs:
            if one != other:
                host, share = self.hosts[one], self.random.uniform(soonest, latest)
                self.after(share * self.peer_timeout, host.run, host.notice, other)

    def kill(self, name):
        self.hosts[name].running = False
        self._spread(((other, name) for other in self.hosts), 0.85, 0.95)

    def restart(self, name):
        former = self.hosts[name]
        former.running = False
        host = self.hosts[name] = self.kind(self, name)
        self.lives.append(host)
        for other in self.hosts.keys() - {name}:
            host.lives[other] = self.hosts[other]
            if not self.hosts[other].running or self.is_cut(host, self.hosts[other]):
                host.lost.add(other)
        self._spread(((other, name) for other in self.hosts), 0.001, 0.05)

    def partition(self, some, others, soonest=0.85):
        pairs = [*itertools.product(some, others), *itertools.product(others, some)]
        self.cuts.update(pair for pair in pairs if pair[0] != pair[1])
        self._spread(pairs, soonest, soonest * 1.1)

    def heal(self):
        pairs, self.cuts = sorted(self.cuts), set()
        self._spread(pairs, 0.001, 0.1)
        self.release()

    def reset(self, one, other):
        """Their conversation ends, although neither is lost."""
        host = self.hosts[one]
        if one != other:
            host.run(host.end_epoch, host.get(other), f"the link to {other} was reset")
