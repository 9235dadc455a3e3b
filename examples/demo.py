"""Three daemons on this machine, and checked messages of 0 bytes to 64 MiB between them.

Each message goes round a ring of client processes, a/origin -> b/relay -> c/relay -> a/origin,
and is compared with what was sent.
"""

import multiprocessing
import os
import sys
import time

import rml
from rml.testing import cluster

KIB, MIB = 1 << 10, 1 << 20
SIZES = [0, 1, 64, 4 * KIB, 256 * KIB, 256 * KIB + 1, MIB, 16 * MIB, 64 * MIB]
BURST = 100_000
DATA, STOP = 1, 2
PATIENCE = 60


def relay(socket: str, onward: str) -> None:
    with rml.connect("relay", socket=socket) as client:
        while (message := client.recv(timeout=PATIENCE)).tag != STOP:
            client.send(onward, message.tag, message.data)
        client.send(onward, STOP, b"")


def check(message: rml.Message, expected: bytes) -> None:
    if (message.source, message.tag, message.data) != ("c/relay", DATA, expected):
        sys.exit(f"a message of {len(expected):,} bytes came back wrong")


def exercise(client: rml.Client) -> None:
    client.send("b/relay", DATA, b"hello")  # waits in its mailbox until the relay has started
    check(client.recv(timeout=PATIENCE), b"hello")
    print(f"a reaches b over libfabric's {client.trace('b').provider} provider\n")

    print("     bytes   a -> b -> c -> a")
    for size in SIZES:
        payload = os.urandom(size)
        start = time.perf_counter()
        client.send("b/relay", DATA, payload)
        message = client.recv(timeout=PATIENCE)
        elapsed = time.perf_counter() - start
        check(message, payload)
        print(f"{size:>10,}   {elapsed * 1e3:7.2f} ms  intact")

    start = time.perf_counter()
    for number in range(BURST):
        client.send("b/relay", DATA, number.to_bytes(8))
    for number in range(BURST):
        check(client.recv(timeout=PATIENCE), number.to_bytes(8))
    print(f"\n{BURST:,} small messages came back in order, in {time.perf_counter() - start:.2f} s")

    client.send("b/relay", STOP, b"")
    client.recv(STOP, timeout=PATIENCE)


def main() -> None:
    with cluster(3) as (a, b, c):
        for node in (a, b, c):
            print(f"node {node.name}: rmld, pid {node.pid}, at {node.address}")
        relays = [
            multiprocessing.Process(target=relay, args=(node.socket, onward), daemon=True)
            for node, onward in ((b, "c/relay"), (c, "a/origin"))
        ]
        for process in relays:
            process.start()
        with rml.connect("origin", socket=a.socket) as client:
            exercise(client)
        for process in relays:
            process.join(PATIENCE)
    print("every message arrived intact")


if __name__ == "__main__":
    main()
