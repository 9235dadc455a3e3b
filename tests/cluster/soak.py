"""Checksummed traffic between four hosts under random faults: python -m tests.cluster.soak

Two nodes are never killed, so that their memory and descriptors can be followed, and the traffic
between those two is never cut for long, so none of it may fail.
"""

import argparse
import contextlib
import random
import sys
import time
from collections import Counter

import psutil

from rml.limits import MIB
from tests.support import netns
from tests.support.traffic import Stream, cluster, until_state
from tests.support.waiting import until

PEER_TIMEOUT = 6
STEADY, FRAIL = "ab", "cd"
MEMORY_GROWTH = 1.25  # of the median in the last third of the run, over the middle third
DESCRIPTOR_GROWTH = 8


class Faults:
    """Each method does one harm, and undoes it."""

    def __init__(self, lan, nodes, chance):
        self.lan, self.nodes, self.chance = lan, nodes, chance

    def any_host(self):
        return self.lan[self.chance.choice(STEADY + FRAIL)]

    def frail_node(self):
        return self.nodes[self.chance.choice(FRAIL)]

    def linger(self, most):
        time.sleep(self.chance.uniform(0, most))

    def until_lost(self, node):
        for name in STEADY:
            until_state(self.nodes[name], node.name, "lost")

    def lose_packets(self):
        with self.any_host().losing(5):
            self.linger(4)

    def reset_connections(self):
        host = self.any_host()
        with host.resetting():
            until(host.caught)

    def unplug_briefly(self):
        with self.any_host().unplugged():
            self.linger(PEER_TIMEOUT / 4)

    def pause_briefly(self):
        node = self.chance.choice(self.nodes)
        node.pause()
        self.linger(PEER_TIMEOUT / 4)
        node.resume()

    def block_a_provider(self):
        name = self.chance.choice(STEADY + FRAIL)
        with self.lan[name].filtering("tcp dport 7500 drop", "tcp sport 7500 drop"):
            self.linger(PEER_TIMEOUT)

    def part_two_nodes(self):
        one, other = self.chance.sample(STEADY + FRAIL, 2)
        with self.lan[one].filtering(f"ip saddr {self.lan[other].address} drop"):
            self.linger(PEER_TIMEOUT * 1.5)

    def unplug_for_long(self):
        node = self.frail_node()
        with self.lan[node.name].unplugged():
            self.until_lost(node)

    def pause_for_long(self):
        node = self.frail_node()
        node.pause()
        self.until_lost(node)
        node.resume()

    def kill_and_restart(self):
        node = self.frail_node()
        node.kill()
        self.linger(PEER_TIMEOUT / 2)
        node.restart()

    def stop_and_restart(self):
        node = self.frail_node()
        assert node.stop() == 0
        node.restart()

    def shuffled(self):
        faults = [
            *(self.lose_packets, self.reset_connections, self.unplug_briefly, self.pause_briefly),
            *(self.block_a_provider, self.part_two_nodes, self.unplug_for_long),
            *(self.pause_for_long, self.kill_and_restart, self.stop_and_restart),
        ]
        while True:
            yield from self.chance.sample(faults, len(faults))


def usage(node):
    process = psutil.Process(node.pid)
    return process.memory_full_info().uss / MIB, process.num_fds()


def is_flat(name, samples):
    third = max(len(samples) // 3, 1)
    (memory, descriptors), (last_memory, last_descriptors) = (
        [sorted(column)[len(column) // 2] for column in zip(*part, strict=True)]
        for part in (samples[-2 * third :][:third], samples[-third:])
    )
    flat = (
        last_memory <= memory * MEMORY_GROWTH
        and last_descriptors <= descriptors + DESCRIPTOR_GROWTH
    )
    print(
        f"node {name}: {memory:.0f} -> {last_memory:.0f} MiB (goal: within {MEMORY_GROWTH}x), "
        f"{descriptors} -> {last_descriptors} descriptors (goal: within {DESCRIPTOR_GROWTH}): "
        + ("flat" if flat else "GROWING")
    )
    return flat


def soak(seconds, chance):
    settings = {"providers": ["tcp", "tcp;ofi_rxm"], "fabric_ports": "7500-7503"}
    settings["trusted_providers"] = ["tcp"]  # so faults move links between RMA and the seal
    samples, done = {name: [] for name in STEADY}, Counter()
    with netns.Lan() as lan, cluster(peer_timeout=PEER_TIMEOUT, **settings) as nodes:
        lan.start(nodes, STEADY + FRAIL)
        streams = [
            Stream(nodes[one], nodes[other], breakable=other + one not in ("ab", "ba"), pause=0.01)
            for one, other in ("ab", "ba", "ac", "ca", "bd", "db", "cd", "dc")
        ]
        with contextlib.ExitStack() as running:
            for stream in streams:
                running.enter_context(stream)
            faults, began = Faults(lan, nodes, chance).shuffled(), time.monotonic()
            while (elapsed := time.monotonic() - began) < seconds:
                fault = next(faults)
                print(f"{elapsed:5.0f} s  {fault.__name__.replace('_', ' ')}", flush=True)
                fault()
                done[fault.__name__] += 1
                nodes.wait_up()
                for stream in streams:
                    stream.flows()
                for name in STEADY:
                    samples[name].append(usage(nodes[name]))
    sent, received, missing, size = (
        sum(getattr(stream, field) for stream in streams)
        for field in ("sent", "received", "missing", "bytes")
    )
    print(
        f"{done.total()} faults; {sent} messages sent; {received} arrived whole, once and in order "
        f"({size / MIB:.0f} MiB); {missing} were reported to their senders or died with a daemon"
    )
    growing = [name for name in STEADY if not is_flat(name, samples[name])]
    return not growing


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.cluster.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    given = parser.parse_args()
    if not 0 < given.minutes <= 24 * 60:
        parser.error("--minutes must be above 0, and a day at most")
    if reason := netns.obstacle():
        sys.exit(f"cannot make network namespaces, which takes root: {reason}")
    print(f"seed {given.seed}")
    sys.exit(0 if soak(given.minutes * 60, random.Random(given.seed)) else 1)


if __name__ == "__main__":
    main()
