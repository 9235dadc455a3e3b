"""Throw-away clusters of real daemons on loopback, for tests.

with rml.testing.cluster(2) as (a, b), a.connect("x") as x, b.connect("y") as y:
    x.send("b/y", 0, b"hello")
"""

import contextlib
import os
import shutil
import signal
import socket
import string
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import rml
from rml import limits, stdio
from rml.address import check_node, format_host_port
from rml.bootstrap.ports import reserve_port
from rml.daemon.config import keyfile, sources
from rml.daemon.config.settings import daemon_command
from rml.daemon.sessions.listener import folder_for_sockets
from rml.errors import DaemonUnavailable, SetupError, Timeout

# Seconds for a daemon to start or stop, or for a cluster to form.
PATIENCE = float(os.environ.get("RML_TEST_PATIENCE", limits.TEST_PATIENCE))

# The daemons share this shell's process group. Its input ends when the test process does,
# however that dies, and whichever thread started the daemons.
_GUARD = 'trap "" HUP; read -r _; rm -rf -- "$0"; kill -s KILL 0'


class Node:
    """One daemon of a Cluster."""

    process: subprocess.Popen[bytes]

    def __init__(
        self,
        cluster: "Cluster",
        name: str,
        prefix: Sequence[str],
        options: Sequence[str],
        settings: dict[str, Any],
    ) -> None:
        self.name = check_node(name)
        self.paused = False
        self._cluster = cluster
        self._prefix = list(prefix)
        self._options = list(options)
        stem = cluster.folder / str(len(cluster))
        self._log = stem.with_suffix(".log")
        self._settings = {
            "node": self.name,
            "socket": f"{stem}.sock",
            "address_file": f"{stem}.address",
            "key_file": cluster.key_file,
            **settings,
        }
        self.socket = str(self._settings["socket"])
        self._reserves = "listen" not in settings and not prefix
        self._holder: socket.socket | None = None
        self._address: str | None = None

    def __repr__(self) -> str:
        return f"<Node {self.name}>"

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def address(self) -> str:
        """The HOST:PORT to join."""
        return self._address or self.wait_ready()

    @property
    def join_target(self) -> str:
        """What to give --join, even before this daemon is up."""
        return self._address or f"@{self._settings['address_file']}"

    def log(self) -> str:
        """All that the daemon has logged, its earlier lives included."""
        return self._log.read_text(errors="replace")

    def connect(self, name: str | None = None, **arguments: Any) -> "rml.Client":
        return rml.connect(name, socket=self.socket, **arguments)

    def status(self) -> dict[str, Any]:
        with self.connect() as client:
            return client.status(timeout=PATIENCE)

    def start(self) -> None:
        """Start the daemon without waiting. It joins the first other node that is running."""
        if self._reserves and self._holder is None:
            self._holder = reserve_port("127.0.0.1")
            self._address = f"127.0.0.1:{self._holder.getsockname()[1]}"
        others = [node for node in self._cluster.active() if node is not self]
        given = {"listen": "127.0.0.1:0", "join": [node.join_target for node in others[:1]]}
        given |= self._settings
        if self._address:
            given["listen"] = self._address
        self.paused = False
        command = [*self._prefix, *_command(given), *self._options]
        self.process = self._cluster.spawn(command, self._log)

    def wait_ready(self, timeout: float = PATIENCE) -> str:
        """Wait until clients can attach. Returns the address."""

        def obstacle() -> str | None:
            if not self.running:
                status = self.process.returncode
                raise SetupError(f"daemon {self.name} exited with status {status}:\n{self.log()}")
            try:
                self._address = self.status()["address"]
            except DaemonUnavailable as error:
                return f"daemon {self.name} is not ready ({error}):\n{self.log()}"
            return None

        _wait_until_gone(obstacle, timeout)
        return self.address

    def kill(self) -> None:
        """SIGKILL, and wait until it is gone."""
        self.process.kill()
        self.process.wait()

    def stop(self, timeout: float = PATIENCE) -> int:
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        self.resume()
        return self.process.wait(timeout)

    def pause(self) -> None:
        """SIGSTOP, and wait until it has taken effect."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.paused = True

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.paused = False

    def restart(self, same_port: bool = True, *, wait: bool = True) -> None:
        """Kill the daemon if it runs, and start it anew. Waits until all see each other up."""
        self.kill()
        with contextlib.ExitStack() as old_port:
            if not same_port:
                if self._holder:
                    old_port.enter_context(self._holder)
                self._holder = self._address = None
            self.start()
        if wait:
            self._cluster.wait_up()

    def close(self) -> None:
        """End the daemon and give up its port."""
        try:
            self.stop(timeout=2)  # some providers leave files behind when killed
        except subprocess.TimeoutExpired:
            self.kill()
        if self._holder:
            self._holder.close()


class Cluster(Sequence[Node]):
    """A sequence of nodes, which can also be looked up by name."""

    def __init__(
        self, options: Sequence[str], env: Mapping[str, str], settings: dict[str, Any]
    ) -> None:
        stdio.hold_closed_descriptors()
        self.nodes: list[Node] = []
        self.folder = Path(tempfile.mkdtemp(prefix="rml-test-", dir=folder_for_sockets()))
        self.key_file = str(settings.get("key_file") or self.folder / "key.pem")
        self._options = list(options)
        self._env = {**sources.without_settings(os.environ), **env}
        self._settings = settings
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, self.folder], stdin=subprocess.PIPE, process_group=0
        )
        if not settings.get("key_file"):
            keyfile.generate(self.key_file)

    def __len__(self) -> int:
        return len(self.nodes)

    @overload
    def __getitem__(self, which: int | str) -> Node: ...
    @overload
    def __getitem__(self, which: slice) -> list[Node]: ...
    def __getitem__(self, which: int | str | slice) -> Node | list[Node]:
        if isinstance(which, str):
            return {node.name: node for node in self.nodes}[which.lower()]
        return self.nodes[which]

    @property
    def sockets(self) -> list[str]:
        return [node.socket for node in self.nodes]

    def active(self) -> list[Node]:
        """The nodes that run and are not paused."""
        return [node for node in self.nodes if node.running and not node.paused]

    def add(
        self,
        name: str | None = None,
        wait: bool = True,
        prefix: Sequence[str] = (),
        *,
        options: Sequence[str] = (),
        **settings: Any,
    ) -> Node:
        """Start one more daemon, behind a command `prefix` such as ip netns exec NAME."""
        name = name or _default_name(len(self))
        node = Node(self, name, prefix, [*self._options, *options], self._settings | settings)
        node.start()
        self.nodes.append(node)
        if wait:
            node.wait_ready()
            self.wait_up()
        return node

    def wait_up(self, timeout: float = PATIENCE) -> None:
        """Wait until the nodes that run and are not paused all see each other up."""
        nodes = self.active()
        for node in nodes:
            node.wait_ready(timeout)
        for node in nodes:
            _wait_for_peers(node, {other.name for other in nodes}, timeout)

    def spawn(self, command: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
        """Start a process that dies with this cluster, or with the test process."""
        with log.open("ab") as output:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._env,
                process_group=self._guard.pid,
            )

    def close(self) -> None:
        try:
            for node in self.nodes:
                node.process.terminate()
            for node in self.nodes:
                node.close()
        finally:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
            shutil.rmtree(self.folder)


@contextlib.contextmanager
def cluster(
    n: int,
    *,
    options: Sequence[str] = (),
    names: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    **settings: Any,
) -> Iterator[Cluster]:
    """Start `n` daemons, named a, b, c... unless `names` says, and wait until all are up.

    The first is the cluster's root. `settings` are rmld's, as in peer_timeout=2; `options` are
    further flags, and `env` further variables. The RML_* settings of the test's own environment
    are left out.
    """
    if n < 0 or (names is not None and len(set(map(check_node, names))) != n):
        raise ValueError(f"cannot start {n} nodes: give a count, and as many different names")
    with contextlib.closing(Cluster(options, env or {}, settings)) as nodes:
        for index in range(n):
            node = nodes.add(names[index] if names else None, wait=False)
            if index == 0:  # the oldest is the root, and chance must not decide which that is
                node.wait_ready()
        nodes.wait_up()
        yield nodes


def _command(given: dict[str, Any]) -> list[str]:
    raw = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in given.items()
        if value is not None
    }
    for key in ("listen", "metrics"):
        if isinstance(raw.get(key), tuple):
            raw[key] = format_host_port(*raw[key])
    settings, origins = sources.load(raw, {})
    chosen = [key for key in origins if origins[key] == sources.FLAG]
    return daemon_command({key: getattr(settings, key) for key in chosen})


def _wait_for_peers(node: Node, names: set[str], timeout: float) -> None:
    with node.connect() as client:

        def obstacle() -> str | None:
            absent = names - {peer.name for peer in client.nodes() if peer.state == "up"}
            return (
                f"{node.name} does not see {sorted(absent)} up:\n{node.log()}" if absent else None
            )

        _wait_until_gone(obstacle, timeout)


def _wait_until_gone(obstacle: Callable[[], str | None], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while reason := obstacle():
        if time.monotonic() > deadline:
            raise Timeout(f"after {timeout:g} s, {reason}")
        time.sleep(0.02)


def _default_name(index: int) -> str:
    """a to z, then aa, ab..."""
    rest, letter = divmod(index, 26)
    return (_default_name(rest - 1) if rest else "") + string.ascii_lowercase[letter]
