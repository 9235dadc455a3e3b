"""Hosts in network namespaces, joined by a switch that has a namespace of its own.

No namespace has a name. Each is held by a process that ends with its standard input, so a test
that crashes leaves nothing, and nothing here ever touches the machine's own network.
"""

import contextlib
import ctypes
import functools
import os
import select
import shlex
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.traffic import fabric_port

_CLONE_NEWNET = 0x40000000
_SO_RCVBUFFORCE = 33
_ALL_PROTOCOLS = 3
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_FIREWALL = "add table inet test; add chain inet test in { type filter hook input priority 0; }"


@functools.cache
def obstacle():
    """Why this machine cannot make the namespaces, or None."""
    for program in ("unshare", "nsenter", "ip", "nft"):
        if not shutil.which(program, path=_PATH):
            return f"{program} is not installed"
    script = f"ip link add name one type veth peer name two && nft '{_FIREWALL}'"
    trial = subprocess.run(
        ["unshare", "--net", "sh", "-c", script], env={"PATH": _PATH}, capture_output=True
    )
    return trial.stderr.decode().strip() or "no reason given" if trial.returncode else None


def require():
    if reason := obstacle():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"cannot make network namespaces, which takes root: {reason}"
        )


class Namespace:
    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo made; read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # Until it says so, its namespace is still the machine's.
        assert self._holder.stdout.readline() == b"made\n"
        self.path = f"/proc/{self._holder.pid}/ns/net"
        self.prefix = ["nsenter", f"--net={self.path}"]

    def run(self, *command, text=None):
        done = subprocess.run(
            [*self.prefix, *command],
            input=text,
            env={"PATH": _PATH},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command} {text}: {done.stderr}"
        return done.stdout

    def ip(self, *commands):
        self.run("ip", "-batch", "-", text="\n".join(commands) + "\n")

    def call(self, function):
        """Runs `function` in a thread inside. The sockets that it makes stay there."""

        def inside():
            with open(self.path) as file:
                if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns failed")
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    @contextlib.contextmanager
    def capture(self, device):
        """Yields a buffer that fills with the packets which cross a device of this namespace."""
        heard, done = bytearray(), threading.Event()

        def open_tap():
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            tap.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
            tap.bind((device, _ALL_PROTOCOLS))
            tap.settimeout(0.05)
            return tap

        def listen():
            while not done.is_set() or select.select([tap], [], [], 0)[0]:
                with contextlib.suppress(TimeoutError):
                    heard.extend(tap.recv(1 << 17))

        with self.call(open_tap) as tap:
            listener = threading.Thread(target=listen)
            listener.start()
            try:
                yield heard
            finally:
                done.set()
                listener.join()

    def close(self):
        self._holder.communicate()


class Host(Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self.address, self.address6 = f"10.77.0.{number}", f"fd77::{number}"
        self._switch, self._port = switch, f"port{number}"
        switch.ip(
            f"link add name {self._port} type veth peer name eth0 netns {self._holder.pid}",
            f"link set {self._port} master switch up",
        )
        self.ip(
            "link set lo up",
            f"address add {self.address}/24 dev eth0",
            f"address add {self.address6}/64 dev eth0 nodad",
            "link set eth0 up",
        )
        self.run("nft", _FIREWALL)

    def add_dead_end(self, device, address):
        """An interface that leads to no other host."""
        self.ip(
            f"link add name {device} type veth peer name {device}-end",
            f"address add {address} dev {device}",
            f"link set {device} up",
            f"link set {device}-end up",
        )

    def add_card(self, number):
        """eth1, say, on a network that only the other hosts' eth1 are on."""
        port, own = f"{self._port}-{number}", self.address.rpartition(".")[2]
        self._switch.ip(
            f"link add name {port} type veth peer name eth{number} netns {self._holder.pid}",
            f"link set {port} master switch up",
        )
        self.ip(f"address add 10.77.{number}.{own}/24 dev eth{number}", f"link set eth{number} up")
        # No card answers for another.
        self.run("tee", "/proc/sys/net/ipv4/conf/all/arp_ignore", text="1")

    @contextlib.contextmanager
    def unplugged(self, card=0):
        port = f"{self._port}-{card}" if card else self._port
        self._switch.ip(f"link set {port} down")
        try:
            yield
        finally:
            self._switch.ip(f"link set {port} up")

    @contextlib.contextmanager
    def filtering(self, *rules):
        """Applies nftables rules to what comes in."""
        self.run("nft", "; ".join(f"add rule inet test in {rule}" for rule in rules))
        try:
            yield
        finally:
            self.run("nft", "flush chain inet test in")

    def losing(self, percent):
        return self.filtering(f"numgen random mod 100 < {percent} counter drop")

    def resetting(self):
        """Answers every packet of a TCP connection with a reset."""
        return self.filtering("tcp flags & (syn|rst) == 0 counter reject with tcp reset")

    def caught(self):
        """How many packets the present rules have counted."""
        words = self.run("nft", "list chain inet test in").split()
        return sum(int(words[at + 1]) for at, word in enumerate(words) if word == "packets")


class Lan(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.hosts = {}
        self._switch = self.enter_context(contextlib.closing(Namespace()))
        self._switch.ip("link add name switch type bridge mcast_snooping 0", "link set switch up")

    def __getitem__(self, name):
        """The host of that name, which is made on first use."""
        if name not in self.hosts:
            host = Host(self._switch, len(self.hosts) + 1)
            self.hosts[name] = self.enter_context(contextlib.closing(host))
        return self.hosts[name]

    def start(self, cluster, names, **settings):
        """Starts a daemon on each named host, and waits until the cluster has formed."""
        for name in names:
            host = self[name]
            given = {"listen": f"{host.address}:7437", **settings}
            cluster.add(name, wait=False, prefix=host.prefix, **given)
        cluster.wait_up()
        return [cluster[name] for name in names]


def cluttered(host, name, hosts, folder):
    """Gives the host a container bridge, a second network and its own /etc/hosts.
    Returns the prefix for its commands."""
    host.add_dead_end("docker0", "172.17.0.1/16")
    host.add_dead_end("storage", "10.1.0.9/24")
    path = folder / f"hosts-{name}"
    path.write_text(f"127.0.0.1 localhost\n{hosts}\n")
    script = f'hostname {name} && mount --bind {shlex.quote(str(path))} /etc/hosts && exec "$@"'
    return [*host.prefix, "unshare", "--mount", "--uts", "sh", "-c", script, "sh"]


@contextlib.contextmanager
def blocked(lan, nodes, providers):
    """Connections are used both ways, so each node's port is closed."""
    with contextlib.ExitStack() as stack:
        for node in nodes:
            rules = [f"tcp dport {fabric_port(node, each)[1]} drop" for each in providers]
            stack.enter_context(lan[node.name].filtering(*rules))
        yield


@contextlib.contextmanager
def apart(lan, one, other):
    with (
        lan[one].filtering(f"ip saddr {lan[other].address} drop"),
        lan[other].filtering(f"ip saddr {lan[one].address} drop"),
    ):
        yield
