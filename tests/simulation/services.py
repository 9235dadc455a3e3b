"""Seeded faults against the directory of services: on whole nodes, and on thousands of light ones.

An offer that has returned is found wherever no fault has come between. Events alternate, and in
the end every node lists the truth.

python -m tests.simulation.services     counts what a change costs, from 16 to 4,096 nodes
"""

import functools
import itertools
import operator
from functools import partial
from types import SimpleNamespace

from rml.protocol.membership.tree import Tree
from rml.protocol.services.directory import Directory
from rml.protocol.services.services import Finder, Services, Watcher

from .exchange import LATENCY, Daemon, Exchange
from .scenario import LAYOUTS, Scenario

SERVICES, HOLDERS = ("s", "t"), ("x", "y")


class Market:
    """What clients do with services, and what they may count on. A host is one life of a node."""

    def __init__(self, random, hosts, in_touch):
        self.random, self.hosts, self.in_touch = random, hosts, in_touch
        self.offers = {}  # (host, holder, service): the latest info, or None
        self.unanswered = {}  # what has been asked, with the host
        self.watchers = []
        self._offering = set()  # any other's withdrawal is no change, and waits for nobody
        self.checked = 0
        self._serials = itertools.count()

    def act(self, host):
        self.random.choices([self.offer, self.withdraw, self.watch], [5, 3, 1])[0](host)

    def _pick(self, host):
        return host, self.random.choice(HOLDERS), self.random.choice(SERVICES)

    def _change(self, key, info, call, *arguments):
        def done():
            del self.unanswered[serial]
            other = self.random.choice(list(self.hosts.values()))
            if changes:
                other.world.after(0, self._find, other, key, version)

        if info is not None:
            self._offering.add(key[0])
        serial, changes = next(self._serials), key[0] in self._offering
        version = self.offers[key] = serial, info
        self.unanswered[serial] = key[0]
        key[0].run(call, *key[1:], *arguments, done)

    def offer(self, host):
        info = b"%d" % next(self._serials)
        self._change(self._pick(host), info, host.node.services.offer, info)

    def withdraw(self, host):
        self._change(self._pick(host), None, host.node.services.withdraw)

    def _find(self, host, key, version):
        def found(offers):
            del self.unanswered[serial]
            if self.offers[key] is version and self.in_touch(host, key[0]):
                self.checked += 1
                seen = offers.get(f"{key[0].name}/{key[1]}")
                assert seen == version[1], f"{host.name} finds {seen}, and not {version[1]}"

        serial = next(self._serials)
        self.unanswered[serial] = host
        host.run(host.node.services.add, Finder(key[2], 0, found))

    def watch(self, host):
        def tell(address, kind):
            if kind is not None:
                assert (kind == "up") != (address in present), f"{address} is {kind} again"
                present.symmetric_difference_update([address])

        present, service = set(), self.random.choice(SERVICES)
        self.watchers.append((host, service, present))
        host.run(host.node.services.add, Watcher(service, tell))

    def check_at_rest(self):
        assert not [host.name for host in self.unanswered.values() if host.running], "they wait"
        truth = {service: {} for service in SERVICES}
        for (host, holder, service), (_, info) in self.offers.items():
            if host.running and info is not None:
                truth[service][f"{host.name}/{holder}"] = info
        for host in self.hosts.values():
            listed = host.node.directory.listed(0)
            assert {each: listed.get(each, {}) for each in SERVICES} == truth, f"on {host.name}"
        for host, service, present in self.watchers:
            assert not host.running or present == truth[service].keys(), "a watcher is misled"


class Offers(Scenario):
    layouts = (*LAYOUTS, dict.fromkeys("abcdefg", ("plain",)))

    def __init__(self, seed):
        super().__init__(seed)
        self.market = Market(self.random, self.world.hosts, self._in_touch)

    def _in_touch(self, one, other):
        return one.running and other.running and not self.excuses & {one.name, other.name}

    def act(self, host):
        self.market.act(host)

    def check_nothing_waits_on(self, dead):
        for host in self.others(dead):
            for offers in host.node.directory.listed(0).values():
                assert not any(each.startswith(f"{dead.name}/") for each in offers), (
                    "the dead offer"
                )

    def conclude(self):
        self.wait(1)
        self.market.check_at_rest()

    def holdings(self, host):
        return {"conversations in use": host.conversations_in_use()}


class Lister(Daemon):
    """A light daemon. Those that agree on the members share one tree."""

    def populate(self):
        self.seniority = self.incarnation, self.name
        directory = Directory(self)
        self.node = SimpleNamespace(directory=directory, services=Services(directory))
        self.handlers, self.node_changed = directory.handlers, directory.node_changed

    def _view(self):
        firsts = self.world.firsts
        later = frozenset(life for life in self.lives.values() if life is not firsts[life.name])
        return _view_of(self.world, frozenset(self.lost), later)

    tree = property(lambda self: self._view()[0])
    digest = property(lambda self: self._view()[1])


@functools.lru_cache(256)
def _view_of(world, lost, later):
    lives = world.firsts | {life.name: life for life in later}
    alive, tree = [life for name, life in lives.items() if name not in lost], Tree()
    for life in alive:
        tree.add(life)
    return tree, functools.reduce(operator.xor, (hash((x.incarnation, 1)) % 2**64 for x in alive))


def storm(seed, nodes=30):
    """Faults that overlap, in a tree of three levels. Gives how many finds it has checked."""

    def in_touch(one, other):
        return one.running and other.running and not cut_off & {one.name, other.name}

    names, cut_off = [f"n{number}" for number in range(nodes)], set()
    world = Exchange(seed, names, kind=Lister)
    random, market = world.random, Market(world.random, world.hosts, in_touch)
    world.lateness = random.choice([0, 0, 0.002])
    for _ in range(6):
        name, fault = random.choice([names[0], *random.sample(names, 2)]), random.randrange(5)
        if fault == 0:
            world.kill(name)
        elif fault == 1:
            world.restart(name)
        elif fault == 2:
            for neighbour in world.hosts[name].tree.neighbours(world.hosts[name]):
                world.reset(name, neighbour)
        elif fault == 3 and not world.cuts:
            some = random.sample(names, random.randint(1, 6))
            cut_off.update(some)
            world.partition(some, sorted(set(names) - set(some)))
        else:
            world.heal()
        for _ in range(8):
            host = world.hosts[random.choice(names)]
            if host.running:
                market.act(host)
            world.run_for(random.choice([0, LATENCY, 5 * LATENCY, 0.01, world.peer_timeout / 4]))
    world.heal()
    for name in names:
        if not world.hosts[name].running:
            world.restart(name)
    world.run_for(3 * world.peer_timeout)
    market.check_at_rest()
    return market.checked


def cost(nodes):
    """At the busiest daemon: the calls for an offer; those for the root's death and an offer after
    it; and the others with which it has ever talked."""

    def busiest(action):
        for host in world.hosts.values():
            host.calls = 0
        action()
        world.run_for(1.5 * world.peer_timeout)
        return max(host.calls for host in world.hosts.values())

    names = [f"n{number}" for number in range(nodes)]
    world = Exchange(0, names, kind=Lister)
    market, leaf = Market(world.random, world.hosts, lambda *_: True), world.hosts[names[-1]]
    busiest(partial(market.offer, leaf))
    offer = busiest(partial(market.offer, leaf))
    death = busiest(partial(world.kill, names[0])) + busiest(partial(market.offer, leaf))
    del world.hosts[names[0]]
    market.check_at_rest()
    return offer, death, max(len(host.conversations) - 1 for host in world.hosts.values())


if __name__ == "__main__":
    for size in 16, 64, 256, 1024, 4096:
        print(
            size, "nodes: {} calls an offer, {} with the root's death, {} peers".format(*cost(size))
        )
