"""Faults against `regroup` and `join`: at every step of a small run, at random, and on whole nodes.

python -m tests.simulation.regrouping     what a regroup costs, by the group's size
"""

import time
from functools import partial

from .elastic import Crew, holdings
from .exchange import LATENCY, Exchange
from .scenario import LAYOUTS, Scenario


def formed(seed, nodes, spare=""):
    """A group with a member on each of `nodes`. The first of `spare`, or else of those, is root."""
    world = Exchange(seed, dict.fromkeys([*spare, *nodes]))
    crew = Crew(world)
    members = crew.form(nodes)
    world.run_for(0.1)
    return world, crew, members


def call(members):
    for member in members:
        member.host.run(member.regroup)


def settle(world):
    world.run_for(8 * world.peer_timeout)


def check_nothing_is_left(world, crew):
    world.heal()
    crew.disband()
    settle(world)
    for host in world.hosts.values():
        kept = [what for what, there in holdings(host).items() if there and host.running]
        assert not kept, f"{host.name} keeps {kept}"


# Every step of a small run.

SMALL, JOINERS = "abbcd", "ec"  # a is also the root and the first coordinator


def member_dies(index, world, crew):
    crew.members[index].host.run(crew.members[index].die)


def daemon_dies(node, world, crew):
    world.kill(node)


def daemon_restarts(node, world, crew):
    world.restart(node)


def partition(side, world, crew):
    world.partition(side, sorted(world.hosts.keys() - set(side)))


def partition_that_heals(side, world, crew):
    partition(side, world, crew)
    world.after(1.2 * world.peer_timeout, world.heal)


def link_is_cut(pair, world, crew):
    world.partition(*pair, soonest=0.001)


def link_is_reset(pair, world, crew):
    world.reset(*pair)


SIDES = ["a", "b", "c", "e", "ab", "ac", "ae", "cd"]
FAULTS = [
    *((member_dies, index) for index in range(len(SMALL + JOINERS))),
    *((fault, node) for fault in (daemon_dies, daemon_restarts) for node in "abcde"),
    *((fault, side) for fault in (partition, partition_that_heals) for side in SIDES),
    *((fault, pair) for fault in (link_is_cut, link_is_reset) for pair in ("ab", "ca", "ae", "bc")),
]


def small_run(fault, where, step):
    """Whether the run had that many steps."""
    world, crew, members = formed(step, SMALL, spare="ae")
    for node in JOINERS:
        crew.add_joiner(node)
    world.run_for(0.1)
    harm = partial(fault, where, world, crew)
    world.at_step[world.steps + step] = [harm]
    call(members[-1:])
    settle(world)
    if world.at_step:
        return False
    try:
        crew.check_at_rest()
        if fault is member_dies:
            crew.check_together(crew.living())
        elif fault in (daemon_dies, daemon_restarts):
            crew.check_together([member for member in members if member.alive])
        elif fault is partition and len(where) == 1:
            crew.check_together([member for member in members if member.host.name != where])
        elif fault is link_is_reset:
            crew.check_together(members)
        check_nothing_is_left(world, crew)
    except AssertionError as error:
        raise AssertionError(f"{fault.__name__}({where!r}) at step {step}: {error}") from error
    return True


def every_step(fault, where, first=1, stride=1):
    step = first
    while small_run(fault, where, step):
        step += stride
    assert step > 50, "the run is too short to be a regroup"


# At random.


def storm(seed):
    """Many faults, each a few calls after the last. In a third of the seeds only members die."""
    world = Exchange(seed, "abcdefg"[: 2 + seed % 6])
    crew, chance, names = Crew(world), world.random, list(world.hosts)
    mild = seed % 9 < 3
    world.lateness = chance.choice([0, 0, 0.1])
    members = crew.form(chance.choices(names, k=chance.randint(2, 8)))

    def prepare(member):
        member.retries, member.rejoins = chance.choice([0, 3]), chance.random() < 0.5
        member.thinks = chance.choice([0.0001, 0.001, 0.3])
        member.patience = None if mild else chance.choice([None, None, 0, 0.001, 0.5])

    def strike(left):
        member, node = chance.choice(crew.members), chance.choice(names)
        side, soonest = chance.sample(names, chance.randint(1, len(names))), 0.001
        faults = [
            lambda: member.host.run(member.die),
            lambda: member.host.run(member.regroup),
            lambda: prepare(crew.add_joiner(node)),
        ]
        faults += [
            lambda: world.kill(node),
            lambda: world.restart(node),
            lambda: world.reset(node, chance.choice(names)),
            *[lambda: world.partition([node], side, soonest)] * 2,
            lambda: world.partition(side, sorted(set(names) - set(side)), soonest),
            lambda: partition(side, world, crew),
            *[world.heal] * 2,
        ] * (not mild)
        chance.choice(faults)()
        if left:
            pending.append(left - 1)
            world.at_step[world.steps + chance.randint(1, 20)] = [next_fault]

    def next_fault():
        if pending:
            strike(pending.pop())

    try:
        for member in members:
            prepare(member)
        settle(world)
        pending = [chance.randint(2, 12)]
        call(members[-1:])
        while pending:
            world.at_step[world.steps + chance.randint(1, 30)] = [next_fault]
            world.run_for(chance.choice([0.1, 3]))
            next_fault()
        world.heal()
        for _ in range(3):
            settle(world)
        groups = crew.check_at_rest()
        if mild and groups:
            call(groups[0][:1])  # to take in the last joiners
            settle(world)
            crew.check_together(crew.living())
        check_nothing_is_left(world, crew)
    except AssertionError as error:
        raise AssertionError(f"storm seed {seed} failed: {error}") from error
    return crew


# On whole nodes, with their links, relays and membership.


class Regroups(Scenario):
    layouts = (*LAYOUTS[2:], dict.fromkeys("abcdefg", ("plain",)))

    def __init__(self, seed):
        super().__init__(seed)
        self.crews = []

    def act(self, host):
        chance = self.random
        crew = self.crews[-1] if self.crews else None
        seated = [member for member in crew.living() if member.group] if crew else []
        if not crew or not (seated or any(member.in_a_call for member in crew.members[:3])):
            self.crews.append(Crew(self.world, f"g{len(self.crews)}"))
            self.crews[-1].form([*self.layout, host.name])
        elif seated and (luck := chance.random()) < 0.3:
            member = chance.choice(seated)
            if luck < 0.1:
                crew.add_joiner(host.name).rejoins = True
            else:
                member.host.run(member.die if luck < 0.17 else member.regroup)

    def check_nothing_waits_on(self, dead):
        for member in (member for crew in self.crews for member in crew.living()):
            whole = member.group and not member.broken and member.host is not dead
            assert not whole or not any(
                other.host is dead and other.address in member.group.members
                for other in member.crew.members
            ), f"{member.address} waits on the dead"

    def conclude(self):
        self.wait(2)
        for crew in self.crews:
            crew.check_at_rest()
            if not self.excuses & self.layout.keys():
                assert not any(member.errors for member in crew.members), "failed without cause"
            crew.disband()

    def holdings(self, host):
        return holdings(host)


# Cost.


def cost(nodes, per_node=1):
    """Of the regroup after rank 0's death: calls in all, those of the busiest daemon, and the time
    in one-way trips."""
    world, crew, members = formed(0, [f"n{n}" for n in range(nodes) for _ in range(per_node)])
    for member in members:
        member.thinks = 0
    for host in world.hosts.values():
        host.calls = 0
    steps, began = world.steps, world.now
    members[0].host.run(members[0].die)
    while not all(member.group.epoch for member in members[1:]):
        assert world.now < began + world.peer_timeout / 100, "it waits for a timer"
        world.run_for(LATENCY)
    trips = round((world.now - began) / LATENCY)
    settle(world)
    crew.check_together(members[1:])
    return world.steps - steps, max(host.calls for host in world.hosts.values()), trips


if __name__ == "__main__":
    for nodes, per_node in (2, 2), (4, 1), (10, 1), (100, 1), (125, 8), (1000, 1):
        started = time.process_time()
        calls, busiest, trips = cost(nodes, per_node)
        print(
            f"{nodes} nodes x {per_node}: {calls} calls, {busiest} at the busiest, {trips} trips "
            f"(simulated in {time.process_time() - started:.1f} s)"
        )
