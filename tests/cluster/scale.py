"""Many real daemons on this machine, beside a cluster of eight: python -m tests.cluster.scale"""

import argparse
import contextlib
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter

import psutil

import rml.testing
from rml.limits import EAGER_LIMIT, MIB, PEER_TIMEOUT
from tests.support.traffic import is_intact, payload
from tests.support.waiting import until

BASELINE = 8
FORMING = 30  # seconds
GROWTH = 1.5
SIZES = [64, 4096, EAGER_LIMIT + 1]
SETTLING = 8  # seconds for links to fall silent, and for buffers to go back
IDLE = 9
PATIENCE = 300


def all_to_all(nodes):
    """Every node sends each size to every other. Returns the count of messages checked."""
    numbers = {node.name: number for number, node in enumerate(nodes)}

    def tag(source, target, size):
        return (numbers[source] * len(nodes) + numbers[target]) * len(SIZES) + SIZES.index(size)

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(node.connect("all", timeout=PATIENCE)) for node in nodes]
        for step in range(1, len(nodes)):
            pairs = list(zip(clients, clients[step:] + clients[:step], strict=True))
            for size in SIZES:
                for source, target in pairs:
                    number = tag(source.node, target.node, size)
                    source.send(target.address, number, payload(number, size), timeout=PATIENCE)
            for source, target in pairs:
                for size in SIZES:
                    got = target.recv(timeout=PATIENCE)
                    assert (got.source, len(got.data)) == (source.address, size)
                    assert got.tag == tag(source.node, target.node, size)
                    assert is_intact(got.tag, got.data)
    return len(nodes) * (len(nodes) - 1) * len(SIZES)


def memory(nodes):
    """A daemon's own memory in MiB, without the libraries that all share."""
    return statistics.mean(psutil.Process(node.pid).memory_full_info().uss for node in nodes) / MIB


def bytes_sent(nodes):
    """By each TCP connection of the daemons, control and fabric alike, as the kernel counts."""
    command = ["ss", "--no-header", "--oneline", "--numeric", "--tcp", "--info", "--processes"]
    table = subprocess.run([*command, "src", "127.0.0.1"], capture_output=True, check=True).stdout
    rows = re.findall(rb"(\S+:\d+) +(\S+:\d+) +users.*?pid=(\d+).* bytes_sent:(\d+)", table)
    pids = {node.pid for node in nodes}
    return Counter({tuple(ends): int(sent) for *ends, pid, sent in rows if int(pid) in pids})


def idle_traffic(nodes):
    """The bytes a second that a daemon sends."""
    before, began = bytes_sent(nodes), time.monotonic()
    time.sleep(IDLE)
    return (bytes_sent(nodes) - before).total() / (time.monotonic() - began) / len(nodes)


def kill_a_tenth(nodes):
    """Returns the survivors, and the seconds until they all agree on who is up."""
    root = nodes[nodes[0].status()["root"]]
    others = [node for node in nodes if node is not root]
    doomed = [root, *random.Random(0).sample(others, max(round(len(nodes) / 10) - 1, 0))]
    alive = [node for node in nodes if node not in doomed]
    truth = {node.name: "lost" if node in doomed else "up" for node in nodes}
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(node.connect(timeout=PATIENCE)) for node in alive]
        began = time.monotonic()
        for node in doomed:
            node.kill()
        until(
            lambda: all(dict(client.nodes()) == truth for client in clients),
            "the survivors to agree",
            PATIENCE,
        )
        return alive, time.monotonic() - began


@contextlib.contextmanager
def measured(count):
    print(f"{count} daemons", flush=True)
    began = time.monotonic()
    with rml.testing.cluster(count) as nodes:
        figures = {"forming": time.monotonic() - began}
        time.sleep(SETTLING)
        figures["memory once formed, MiB"] = memory(nodes)
        began = time.monotonic()
        checked = all_to_all(nodes)
        print(f"  all-to-all: {checked} messages checked in {time.monotonic() - began:.1f} s")
        time.sleep(SETTLING)
        figures["idle traffic, bytes a second"] = idle_traffic(nodes)
        figures["memory after the all-to-all, MiB"] = memory(nodes)
        yield nodes, figures


def judge(what, figure, most):
    print(
        f"  {what}: {figure:.2f} (goal: at most {most:g}) {'met' if figure <= most else 'MISSED'}"
    )
    return figure <= most


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.cluster.scale", description=__doc__)
    parser.add_argument("--nodes", type=int, default=64)
    count = parser.parse_args().nodes
    if not BASELINE <= count <= 256:
        parser.error(f"--nodes must be from {BASELINE} to 256")
    with measured(BASELINE) as (_, few):
        print(f"  seconds to form: {few.pop('forming'):.2f}")
    with measured(count) as (nodes, many):
        met = [judge("seconds to form", many["forming"], FORMING)]
        for name in few:
            what = f"{name}: {few[name]:.1f} at {BASELINE}, {many[name]:.1f} at {count}; ratio"
            met.append(judge(what, many[name] / few[name], GROWTH))
        alive, seconds = kill_a_tenth(nodes)
        what = f"{count - len(alive)} killed, the root among them; seconds until the rest agree"
        met.append(judge(what, seconds, PEER_TIMEOUT))
        print(f"  all-to-all among the rest: {all_to_all(alive)} messages checked")
        logs = "".join(node.log() for node in nodes)
        blamed = [node for node in alive if f"node {node.name} is lost" in logs]
        met.append(judge("live nodes ever taken for lost", len(blamed), 0))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
