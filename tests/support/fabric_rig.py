"""Endpoints for the tests of the provider layer. Run as a script, it is a peer to stop or kill."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from rml.fragment.codec import Sink
from rml.limits import MAX_FRAME
from rml.providers.discovery import FabricRequest, open_endpoints
from rml.providers.quirks import set_environment

# Now, as libfabric reads them once, and a channel in an earlier test would load it without them.
set_environment()

# Inside scripts/soft-roce the same tests run on real verbs, and everything is slow.
GUEST_ADDRESS = os.environ.get("SOFT_ROCE_ADDRESS")
HOST = GUEST_ADDRESS or "127.0.0.1"
PATIENCE = 40 if GUEST_ADDRESS else 20
DEFAULT_PROVIDERS = ["verbs;ofi_rxm"] if GUEST_ADDRESS else ["tcp", "tcp;ofi_rxm"]
ALL_PROVIDERS = DEFAULT_PROVIDERS + ([] if GUEST_ADDRESS else ["shm", "sockets", "udp;ofi_rxd"])
if _named := os.environ.get("RML_TEST_PROVIDERS"):
    ALL_PROVIDERS = [each for each in ALL_PROVIDERS if each in _named.split(",")]


def numbered_frame(number, size=MAX_FRAME):
    """Every word of it holds the number, so any overwriting shows."""
    return number.to_bytes(8, "little") * (size // 8)


def number_of(frame):
    number = int.from_bytes(frame[:8], "little")
    assert frame == numbered_frame(number, len(frame)), f"frame {number} is damaged"
    return number


class Rig(contextlib.ExitStack):
    """Endpoints of one provider in this process, driven as the daemon drives them."""

    def __init__(self, provider):
        super().__init__()
        self.provider = provider
        self.driven = []

    def open(self, **options):
        """An endpoint, with the frames that it has received in `frames`."""
        (endpoint,) = open_endpoints(FabricRequest(HOST, (self.provider,), **options))
        endpoint.frames, endpoint.greetings = [], []

        def keep(frame):
            (endpoint.greetings if frame[:8] == b"greeting" else endpoint.frames).append(
                bytes(frame)
            )

        endpoint.on_frame = keep
        endpoint.deliver_to(Sink(lambda frame: endpoint.on_frame(frame)))
        self.driven.append(self.enter_context(endpoint))
        return endpoint

    def spawn(self):
        return self.enter_context(Peer(self.provider))

    def turn(self):
        for endpoint in self.driven:
            if endpoint.poll():
                endpoint.dispatch()

    def until(self, condition, maintain=False):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, [each.describe() for each in self.driven]
            self.turn()
            if maintain:
                for endpoint in self.driven:
                    if endpoint.maintain(time.monotonic()):
                        endpoint.reopen()
            os.sched_yield()

    def deliver(self, sender, receiver):
        """Repeats a small frame until it arrives, as the link layer would."""
        frame = b"greeting" + os.urandom(8)
        destination = sender.destination(receiver.address)
        next_try = 0

        def arrived():
            nonlocal next_try
            if time.monotonic() >= next_try and sender.send_small(destination, frame):
                next_try = time.monotonic() + PATIENCE / 100
            return frame in receiver.greetings

        self.until(arrived, maintain=True)
        return destination

    def transfer(self, start, *arguments):
        """Runs `read` or `write` to its end, and returns its error."""
        results = []
        self.until(lambda: start(*arguments, results.append))
        assert not results
        self.until(lambda: results)
        return results[0]

    @contextlib.contextmanager
    def neglecting(self, endpoint):
        self.driven.remove(endpoint)
        yield
        self.driven.append(endpoint)


class Peer:
    """An endpoint in another process. It exposes 1 MiB, and ends with its standard input."""

    def __init__(self, provider):
        self.process = subprocess.Popen(
            [sys.executable, __file__, provider], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        address, self.key, self.base = json.loads(self.process.stdout.readline())
        self.address = bytes.fromhex(address)

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.stdin.close()
        self.process.stdout.close()
        for leftover in Path("/dev/shm").glob(f"rml-{self.process.pid}-*"):
            leftover.unlink()


def serve(provider):
    with Rig(provider) as rig:
        endpoint = rig.open()
        endpoint.on_frame = lambda frame: None
        region = endpoint.register(memoryview(bytearray(1 << 20)), "rw")
        print(json.dumps([endpoint.address.hex(), region.key, region.base]), flush=True)
        while not select.select([sys.stdin], [], [], 0.001 if endpoint.arm() else 0)[0]:
            rig.turn()


if __name__ == "__main__":
    serve(sys.argv[1])
