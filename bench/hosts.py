"""Two hosts in network namespaces, joined by a path that is narrow or long.

No namespace has a name. Each is held by a process, and nothing touches the machine's own network.
"""

import contextlib
import fcntl
import ipaddress
import os
import select
import struct
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from bench.rig import Unavailable, await_ready, need_program, running, worker
from rml import testing

DEVICE = "wire"
LARGEST_PACKET = 65535  # so that the forwarder has few to pass on
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


class Host(NamedTuple):
    pid: int
    address: str

    @property
    def prefix(self) -> list[str]:
        return [need_program("nsenter", "util-linux"), f"--net=/proc/{self.pid}/ns/net"]

    def run(self, program: str, arguments: str) -> None:
        _run([*self.prefix, need_program(program, "iproute2"), *arguments.split()])

    def bring_up(self, device: str = DEVICE, card: int = 0) -> None:
        self.run("ip", "link set lo up")
        self.run(
            "ip", f"address add {ipaddress.ip_address(self.address) + 256 * card}/24 dev {device}"
        )
        self.run("ip", f"link set {device} up")


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"`{' '.join(command)}` failed, and may need root: {done.stderr.strip()}")


def only_loopback(*more: str) -> list[str]:
    """A prefix for a command that must neither reach nor be reached. `more` are unshare's flags."""
    prefix = [need_program("unshare", "util-linux"), "--map-root-user", "--net", *more, "sh", "-c"]
    prefix += ['"$0" link set lo up && exec "$@"', need_program("ip", "iproute2")]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        raise Unavailable("no right to make a network namespace")
    return prefix


@contextlib.contextmanager
def _namespaces() -> Iterator[tuple[Host, Host]]:
    unshare = [need_program("unshare", "util-linux"), "--net"]
    _run([*unshare, "true"])
    command = [*unshare, *worker("hosts:hold")]
    with running(command) as near, running(command) as far:
        await_ready(near)  # until then, its namespace may still be the machine's
        await_ready(far)
        yield Host(near.pid, "10.77.0.1"), Host(far.pid, "10.77.0.2")


def devices(count: int) -> list[str]:
    return [f"{DEVICE}{card or ''}" for card in range(count)]


@contextlib.contextmanager
def narrow(*rates: str) -> Iterator[tuple[Host, Host]]:
    """With a card for each rate."""
    with _namespaces() as (near, far):
        for card, (device, rate) in enumerate(zip(devices(len(rates)), rates, strict=True)):
            near.run("ip", f"link add name {device} type veth peer name {device} netns {far.pid}")
            for host in near, far:
                host.bring_up(device, card)
                limit = f"tbf rate {rate} burst 128k latency 50ms"
                host.run("tc", f"qdisc add dev {device} root {limit}")
        yield near, far


@contextlib.contextmanager
def distant(delay: float) -> Iterator[tuple[Host, Host]]:
    """Many kernels are built without netem, so a process holds each packet back."""
    if not os.access("/dev/net/tun", os.W_OK):
        raise Unavailable("cannot open /dev/net/tun, which takes root")
    with _namespaces() as (near, far):
        command = [*near.prefix, *worker("hosts:forward", delay=delay)]
        with running(command) as forwarder:
            await_ready(forwarder)
            near.run("ip", f"link set far netns {far.pid} name {DEVICE}")
            for host in near, far:
                host.run("ip", f"link set {DEVICE} mtu {LARGEST_PACKET}")
                host.bring_up()
            yield near, far


@contextlib.contextmanager
def cluster(hosts: tuple[Host, Host], **settings: Any) -> Iterator[testing.Cluster]:
    with testing.cluster(0, **settings) as nodes:
        for host in hosts:
            nodes.add(prefix=host.prefix, listen=f"{host.address}:7437")
        yield nodes


def hold() -> None:
    print("ready", flush=True)
    select.select([], [], [])  # until the worker's lifetime is over


def forward(delay: float) -> None:
    """Passes packets between two TUN devices. TCP's windows bound how many wait here."""
    near, far = _open_tun(DEVICE), _open_tun("far")
    other, held = {near: far, far: near}, deque[tuple[float, int, bytes]]()
    print("ready", flush=True)
    while True:  # until the worker's lifetime is over
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        for device in select.select([near, far], [], [], timeout)[0]:
            held.append((time.monotonic() + delay, other[device], os.read(device, LARGEST_PACKET)))
        while held and held[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # the other device is not up yet
                os.write(*held.popleft()[1:])


def _open_tun(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TUN_WITHOUT_HEADER))
    return device
