"""Seeded faults against the real membership code.

A seed makes a cluster and puts it through a few faults in turn. Throughout, no node may be lost
or replaced unless the fault allows it. After each fault the deadlines are checked, then that
everyone agrees again, and at the end that only the tree's connections are left.

    python -m tests.simulation.membership [SEED]...     (no seed: the first $RML_SEEDS)
"""

import itertools
import logging
import os
import sys

from rml import limits

from .membership_network import HANG_UP, RESET, Network

QUICK_SEEDS = 200
NOTICED_WITHIN = 0.8  # seconds after daemons are killed, and then so many delays of a message:
NOTICED_DELAYS = 25


class Scenario:
    def __init__(self, seed):
        self.peer_timeout = (2.0, 5.0, 15.0)[seed % 3]
        self.network = Network(seed, self.peer_timeout, latency=self.peer_timeout / 500)
        self.network.detours = seed % 5 != 4
        self.random = self.network.random
        self.daemons = []
        self.may_lose = lambda observer, name: False
        self.history = []
        self._serial = itertools.count()

    def play(self):
        self.form(self.random.choice([2, 3, 3, 4, 5, 6, 8, 12, 24]))
        for _ in range(4):
            while len(self.daemons) < 3 and self.history:
                self.add()
            fault = self.random.choice(FAULTS)
            self.history.append(fault.__name__)
            self.wait(self.random.uniform(0.1, 0.5))
            fault(self)
            self.agree(within=self.peer_timeout * 0.3 + 2)
            self.wait(1)  # a late false verdict would show now
            self.may_lose = lambda observer, name: False
        self.network.run_for(limits.HANDSHAKE_TIMEOUT)  # a stalled dial may yet get through
        self.wait(0.5)
        connections = sum(daemon.overlay.connections for daemon in self.daemons)
        assert connections == 2 * (len(self.daemons) - 1), "more than the tree is connected"

    def form(self, size):
        """Nodes start in any order, with clocks that disagree, and each joins some other."""
        for number in self.random.sample(range(size), size):
            daemon = self.start(f"n{number}")
            daemon.join(f"n{self.random.randrange(number or 1)}:1")
            self.wait(self.random.choice([0, 0, 0.01, 0.2]))
        self.agree(within=3)

    def start(self, name, host=None, port=1, member=True):
        skew = self.random.choice([0, 0, 0, -3600, 3600])
        incarnation = int((10_000 + self.network.now + skew) * 1e6)
        daemon = self.network.start(name, host or name, port, incarnation)
        daemon.on_change = lambda name: self._check_change(daemon, name)
        if member:
            self.daemons.append(daemon)
        return daemon

    def add(self):
        through = self.random.choice(self.daemons)
        self.start(f"extra{next(self._serial)}").join(through.address)
        self.agree(within=1)

    def namesake(self, daemon, member=True):
        return self.start(daemon.name, f"host{next(self._serial)}", member=member)

    def take(self, count=None):
        """Remove some of the daemons, never all, from those that must agree."""
        count = count or self.random.randint(1, max(1, len(self.daemons) // 2))
        taken = self.random.sample(self.daemons, count)
        self.daemons = [daemon for daemon in self.daemons if daemon not in taken]
        names = {daemon.name for daemon in taken}
        self.may_lose = lambda observer, name: name in names
        return taken

    def wait(self, timeouts):
        self.network.run_for(timeouts * self.peer_timeout)

    def expect(self, observers, subjects, state):
        for observer, subject in itertools.product(observers, subjects):
            seen = observer.table.state(subject.name)
            assert seen == state, f"{observer.name} holds {subject.name} {seen}, not {state}"

    def agree(self, within):
        deadline = self.network.now + within
        while self._disagreement() and self.network.now < deadline:
            self.wait(0.02)
        assert not self._disagreement(), self._disagreement()

    def _disagreement(self):
        truth = sorted((daemon.table.me for daemon in self.daemons), key=lambda me: me.seniority)
        for daemon in self.daemons:
            if not daemon.running:
                return f"{daemon.name} exited: {daemon.overlay.fatal}"
            if daemon.table.alive() != truth or "suspect" in daemon.table.states().values():
                return f"{daemon.name} holds {daemon.table.states()}"
        return None

    def _check_change(self, observer, name):
        if observer.table.state(name) == "lost" and not self.may_lose(observer, name):
            # A newcomer is told of those that were lost before its time.
            running = any(daemon.name == name for daemon in self.daemons)
            assert not running, f"{observer.name} lost the healthy {name}"


def kill(scenario):
    """Processes die, or their hosts do, which closes no connection."""
    victims = scenario.take()
    for victim in victims:
        if scenario.random.random() < 0.5:
            scenario.network.partition([victim], scenario.daemons)
        victim.kill()
    scenario.wait(1)
    scenario.expect(scenario.daemons, victims, "lost")
    scenario.network.cut.clear()


def kill_on_live_hosts(scenario):
    """Everyone knows soon, whoever dies. News of the first death can make the rest reset."""
    network = scenario.network
    if any(end.over_the_fabric for each in scenario.daemons for end in each.ends.values()):
        kill(scenario)  # no host closes a tunnel
        return
    victims = scenario.take(scenario.random.randint(1, len(scenario.daemons) - 1))
    witnessed = next(
        victim
        for victim in victims
        if any(each.name in victim.table.neighbours() for each in scenario.daemons)
    )
    for victim in victims:
        victim.kill(HANG_UP if victim is witnessed else scenario.random.choice([HANG_UP, RESET]))
    network.run_for(NOTICED_WITHIN + NOTICED_DELAYS * network.latency)
    scenario.expect(scenario.daemons, victims, "lost")


def leave(scenario):
    leavers = scenario.take(min(scenario.random.randint(1, 3), len(scenario.daemons) - 1))
    for leaver in leavers:
        leaver.leave()
    scenario.wait(0.25)
    scenario.expect(scenario.daemons, leavers, "left")


def pause(scenario):
    """The paused are lost in time, and blame nobody when they wake."""
    sleepers = scenario.take()
    names = {sleeper.name for sleeper in sleepers}
    scenario.may_lose = lambda observer, name: name in names and observer not in sleepers
    for sleeper in sleepers:
        sleeper.pause()
    scenario.wait(1)
    scenario.expect(scenario.daemons, sleepers, "lost")
    scenario.wait(scenario.random.uniform(0, 2))
    for sleeper in sleepers:
        sleeper.resume()
    scenario.daemons += sleepers


def short_pause(scenario):
    sleeper = scenario.random.choice(scenario.daemons)
    sleeper.pause()
    scenario.wait(scenario.random.uniform(0.1, 0.7))
    sleeper.resume()


def partition(scenario):
    """Whenever it heals, even when only some have given up, nobody loses a node of its own side."""
    island = scenario.take()
    names = {daemon.name for daemon in island}
    scenario.may_lose = lambda observer, name: (name in names) != (observer in island)
    scenario.network.partition(island, scenario.daemons)
    if scenario.random.random() < 0.5:
        scenario.wait(scenario.random.uniform(0.6, 1))
    else:
        scenario.wait(1)
        scenario.expect(scenario.daemons, island, "lost")
        scenario.expect(island, scenario.daemons, "lost")
        scenario.wait(scenario.random.uniform(0, 3))
    scenario.network.cut.clear()
    scenario.daemons += island


def short_partition(scenario):
    daemons = scenario.daemons
    island = scenario.random.sample(daemons, scenario.random.randint(1, len(daemons) - 1))
    scenario.network.partition(island, [daemon for daemon in daemons if daemon not in island])
    scenario.wait(scenario.random.choice([0.2, 0.4, 0.6, 0.6]))
    scenario.network.cut.clear()


def broken_edge(scenario):
    """A parent and its child cannot reach each other, but a third node reaches both."""
    if len(scenario.daemons) > 2:
        child = scenario.random.choice([each for each in scenario.daemons if each.table.parent()])
        parents = [each for each in scenario.daemons if each.name == child.table.parent()]
        scenario.network.partition([child], parents)
        scenario.wait(3)
        scenario.agree(within=0)
        if scenario.random.random() < 0.5:
            kill_one = scenario.random.choice([child, *parents])
            scenario.daemons.remove(kill_one)
            kill_one.kill()
            scenario.wait(1)
            scenario.expect(scenario.daemons, [kill_one], "lost")
        scenario.network.cut.clear()


def gateway(scenario):
    """Two groups cannot reach each other, and one node reaches both."""
    if len(scenario.daemons) > 2:
        _, *rest = scenario.random.sample(scenario.daemons, len(scenario.daemons))
        split = scenario.random.randint(1, len(rest) - 1)
        scenario.network.partition(rest[:split], rest[split:])
        scenario.wait(3)
        scenario.agree(within=0)
        scenario.network.cut.clear()


def one_way_firewall(scenario):
    """A node that can dial nobody, or that nobody can dial, stays through a change of the tree."""
    walled = scenario.random.choice(scenario.daemons)
    others = [daemon for daemon in scenario.daemons if daemon is not walled]
    inward = scenario.random.random() < 0.5
    scenario.network.firewalled = {
        (other.host, walled.host) if inward else (walled.host, other.host) for other in others
    }
    if len(others) > 1:
        victim = scenario.random.choice(others)
        scenario.daemons.remove(victim)
        victim.kill()
    scenario.wait(3)
    scenario.agree(within=0)
    scenario.network.firewalled.clear()


def control_network_fails(scenario):
    """For some nodes or for all, while the fabric works. A death is still noticed meanwhile."""
    network, daemons = scenario.network, scenario.daemons
    if network.detours:
        cut_off = scenario.random.sample(daemons, scenario.random.choice([1, 2, len(daemons)]))
        network.control_cut = _both_ways(cut_off, daemons)
        scenario.wait(3)
        scenario.agree(within=0)
        if len(daemons) > 2 and scenario.random.random() < 0.5:
            (victim,) = scenario.take(1)
            victim.kill()
            scenario.wait(1)
            scenario.expect(scenario.daemons, [victim], "lost")
            scenario.wait(1)
        network.control_cut.clear()


def _both_ways(some, others):
    pairs = [(one.host, other.host) for one, other in itertools.product(some, others)]
    return {*pairs, *((other, one) for one, other in pairs)}


def rejecting_partition(scenario):
    """A firewall resets and refuses everything for a while, which is what a death looks like."""
    network, daemons = scenario.network, scenario.daemons
    island = scenario.random.sample(daemons, scenario.random.randint(1, len(daemons) - 1))
    rest = [daemon for daemon in daemons if daemon not in island]
    network.partition(island, rest)
    network.refusing = network.resetting = _both_ways(island, rest)
    scenario.wait(scenario.random.choice([0.2, 0.4, 0.6]))
    network.cut.clear()
    network.refusing.clear()


def rejecting_firewall(scenario):
    """On one node's control port, or between two nodes. Meanwhile one pauses, or another dies."""
    network, random = scenario.network, scenario.random
    if len(scenario.daemons) < 4:
        return
    walled, *others = random.sample(scenario.daemons, len(scenario.daemons))
    if network.detours and random.random() < 0.5:
        network.refusing = _both_ways([walled], others)
    else:
        network.refusing = _both_ways([walled], others[:1])
        network.partition([walled], others[:1])
    network.resetting = random.choice([set(), network.refusing])
    scenario.wait(random.choice([0, 0.05, 1]))
    if random.random() < 0.5:
        walled.pause()
        scenario.wait(0.4)
        walled.resume()
    else:
        scenario.daemons.remove(others[-1])
        others[-1].kill()
    scenario.wait(2)
    network.cut.clear()
    network.refusing.clear()


def restart(scenario):
    """On the same port or elsewhere, before or after the old life is lost."""
    (old,) = scenario.take(1)
    old.kill()
    delay = scenario.random.choice([0, 0.05, 0.5, 0.85, 1.5])
    scenario.wait(delay)
    through = scenario.random.choice(scenario.daemons)
    if scenario.random.random() < 0.5:
        scenario.namesake(old).join(through.address)
    elif scenario.random.random() < 0.5:
        scenario.start(old.name, old.host, old.port).join(through.address)
    else:
        scenario.start(old.name, old.host, old.port)  # like the seed, it has nobody to join
    if delay < 0.1:
        scenario.agree(within=0.5 * scenario.peer_timeout)


def duplicate_name(scenario):
    holder = scenario.random.choice(scenario.daemons)
    record = holder.table.me
    second = scenario.namesake(holder, member=False)
    second.join(scenario.random.choice(scenario.daemons).address)
    scenario.wait(0.2)
    assert "in use" in (second.overlay.fatal or ""), "the second daemon was not refused"
    assert holder.table.me == record, "the holder was disturbed"


def superseded_sleeper(scenario):
    """A newcomer waits until the silent holder is lost. When that one wakes, it gives way."""
    (old,) = scenario.take(1)
    old.pause()
    through = scenario.random.choice(scenario.daemons)
    scenario.namesake(old).join(through.address)
    scenario.wait(0.7)
    assert through.table.get(old.name).ident == old.table.me.ident, "replaced too early"
    scenario.agree(within=0.3 * scenario.peer_timeout + 2)
    scenario.may_lose = lambda observer, name: False
    old.resume()
    scenario.wait(0.7)
    assert "in use" in (old.overlay.fatal or ""), "the superseded daemon did not give way"


FAULTS = [
    *(kill, leave, pause, short_pause, partition, short_partition, broken_edge),
    *(kill_on_live_hosts, rejecting_partition, rejecting_firewall),
    *(
        gateway,
        one_way_firewall,
        control_network_fails,
        restart,
        duplicate_name,
        superseded_sleeper,
    ),
]


def seeds():
    return range(int(os.environ.get("RML_SEEDS", QUICK_SEEDS)))


def simulate(seed):
    scenario = Scenario(seed)
    try:
        scenario.play()
    except Exception as error:
        raise AssertionError(
            f"seed {seed} failed at {scenario.network.now:.2f} s in {scenario.history}: {error}\n"
            f"repeat it with: python -m tests.simulation.membership {seed}"
        ) from error


if __name__ == "__main__":
    logging.disable()
    chosen = [int(seed) for seed in sys.argv[1:]] or seeds()
    for each in chosen:
        simulate(each)
    print(f"{len(chosen)} seeds passed")
