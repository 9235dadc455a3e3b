"""The real membership code at the size of a large machine, on a simulated network.

    python -m tests.simulation.membership_scale [NODES]

All nodes start at once and join along a tree by rank, as under a launcher, though their clocks
put them in another order. Then a tenth of the hosts fall silent, the root among them.
A round is one message's delay. 4,096 nodes need several gigabytes and several minutes.
"""

import gc
import logging
import statistics
import sys
from typing import NamedTuple

from rml import limits

from .membership_network import Network

ROUND = 0.02  # seconds; the protocol batches its news for as long, so less would gain little


class Phase(NamedTuple):
    name: str
    seconds: float
    messages: list[int]  # that each daemon sent
    dials: list[int]
    false_losses: int


class Cluster:
    def __init__(self, size, seed=0):
        self.network = Network(seed, limits.PEER_TIMEOUT, latency=ROUND, rounds=True)
        self.daemons = []
        for rank in range(size):
            incarnation = self.network.random.randrange(10**9)
            self.daemons.append(self.network.start(f"n{rank}", f"n{rank}", 1, incarnation))
            if rank:
                through = self.daemons[(rank - 1) // limits.TREE_RADIX]
                self.daemons[rank].join(through.address, persistent=False)

    def form(self):
        return self._measure("forming", self._agree)

    def settle(self):
        """Until the new tree is connected and every other connection is closed."""
        ends = 2 * (len(self.daemons) - 1)
        earliest = self.network.now + 2 * self.daemons[0].table.timing.retree
        return self._measure(
            "  then until only the tree is connected",
            lambda: (
                self.network.now > earliest
                and sum(daemon.overlay.connections for daemon in self.daemons) == ends
            ),
        )

    def idle(self):
        end = self.network.now + limits.PEER_TIMEOUT
        return self._measure("idle for a peer timeout", lambda: self.network.now >= end)

    def kill_a_tenth(self):
        root, *rest = sorted(self.daemons, key=lambda daemon: daemon.table.me.seniority)
        victims = {root, *self.network.random.sample(rest, len(self.daemons) // 10)}
        self.daemons = [daemon for daemon in self.daemons if daemon not in victims]
        for victim in victims:
            victim.pause()  # for ever: unlike a killed process, it resets no connection
        return self._measure("a tenth killed", self._agree)

    def _agree(self):
        truth = 0
        for daemon in self.daemons:
            truth ^= daemon.table.me.fingerprint
        return all(daemon.table.digest == truth for daemon in self.daemons)

    def _measure(self, name, done):
        network, began = self.network, self.network.now
        living = {daemon.name for daemon in self.daemons}
        wronged = set()
        for daemon in self.daemons:
            daemon.messages = daemon.dials = 0
            if name != "forming":
                daemon.on_change = lambda other, table=daemon.table: (
                    other in living and table.state(other) == "lost" and wronged.add(other)
                )
        while not done():
            assert network.now < began + 4 * limits.PEER_TIMEOUT, f"{name}: no agreement"
            network.run_for(ROUND)
        messages = [daemon.messages for daemon in self.daemons]
        dials = [daemon.dials for daemon in self.daemons]
        return Phase(name, network.now - began, messages, dials, len(wronged))


def describe(phase):
    def spread(counts):
        return f"mean {statistics.mean(counts):.1f}, most {max(counts)}"

    return (
        f"{phase.name}: {phase.seconds / ROUND:.0f} rounds ({phase.seconds:.2f} s); "
        f"messages a daemon: {spread(phase.messages)}; dials a daemon: {spread(phase.dials)}; "
        f"live nodes taken for lost: {phase.false_losses}"
    )


def main(size):
    logging.disable()
    gc.disable()  # the tables hold size squared entries, and no garbage
    print(
        f"SIMULATED: {size} nodes, peer timeout {limits.PEER_TIMEOUT:g} s, "
        f"{ROUND * 1000:g} ms a round"
    )
    cluster = Cluster(size)
    for phase in (cluster.form, cluster.settle, cluster.idle, cluster.kill_a_tenth, cluster.settle):
        print(describe(phase()), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4096)
