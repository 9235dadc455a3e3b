"""Daemons for a job that another launcher has started, given only a way to allgather text.

The lowest rank on each node starts that node's daemon under a warden, and every rank there holds
it. The daemon ends when the last of them lets go, or dies.
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

import rml
from rml import limits
from rml.address import format_host_port
from rml.bootstrap import Launcher, default_node_name, patience
from rml.bootstrap.launcher import Gathering, parent_rank
from rml.bootstrap.ports import reserve_port
from rml.bootstrap.ranks import Place
from rml.daemon.config import keyfile
from rml.daemon.config.placement import place
from rml.daemon.config.settings import Settings
from rml.errors import DaemonUnavailable, SetupError, Timeout
from rml.launch.plan import job_settings, listening_hosts
from rml.launch.warden import Hold, Warden, folder_for_holds

Allgather = Callable[[str], list[str]]  # each rank's text, by rank

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_FINE, _FAILED = "+", "-"


@dataclasses.dataclass(frozen=True)
class Daemons:
    job: str  # a random name, the same on all ranks
    socket: str  # of this node's daemon
    hold: Hold


class _Rounds:
    """An allgather in which any rank can say that it has failed, so that none waits for it."""

    def __init__(self, allgather: Allgather) -> None:
        self._allgather = allgather
        self._over = False

    def allgather(self, value: str) -> list[str]:
        self._over = True
        lines = self._allgather(_FINE + value)
        for rank, line in enumerate(lines):
            if line.startswith(_FAILED):
                raise SetupError(f"rank {rank} could not start rml: {line[1:]}")
        self._over = False
        return [line[1:] for line in lines]

    def fail(self, error: Exception) -> None:
        if not self._over:
            with contextlib.suppress(Exception):  # our own failure is the one to tell
                self._allgather(_FAILED + str(error)[: limits.LOG_LINE])

    def close(self, *, complete: bool) -> None:
        """The other launcher's channel stays open."""


def find_or_start(
    rank: int, size: int, allgather: Allgather, started: dict[str, Daemons]
) -> tuple[str, str]:
    """A job whose daemons all the ranks have, and our socket there. A new one joins `started`."""
    sockets = {job: daemons.socket for job, daemons in started.items()}
    if "RML_WORLD" in os.environ and "RML_SOCKET" in os.environ:
        sockets[os.environ["RML_WORLD"]] = os.environ["RML_SOCKET"]
    lines = allgather(" ".join(sockets))
    if shared := set.intersection(*(set(line.split()) for line in lines)):
        return min(shared), sockets[min(shared)]
    daemons = start(rank, size, allgather)
    started[daemons.job] = daemons
    return daemons.job, daemons.socket


def start(rank: int, size: int, allgather: Allgather) -> Daemons:
    """Every rank calls it. It returns when all the daemons know each other, or raises on all.

    The daemons take their settings from the RML_* variables, as those of `rml-cli run` do.
    """
    rounds = _Rounds(allgather)
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as meanwhile:
        try:
            settings = job_settings({}, None)
            host = default_node_name(os.environ)
            launcher = Launcher(Gathering(rounds), Place(rank, size, ""), host)
            daemons = _start(settings, launcher, meanwhile, on_failure)
        except Exception as error:
            rounds.fail(error)
            raise
        on_failure.pop_all()
        return daemons


def _start(
    settings: Settings,
    launcher: Launcher,
    meanwhile: contextlib.ExitStack,
    on_failure: contextlib.ExitStack,
) -> Daemons:
    job, starters, starter, cpus = _find_nodes(settings, launcher)
    asked, settings = settings, place(settings, launcher)
    warden, secret, offer = None, X25519PrivateKey.generate(), []
    if launcher.rank == starter:
        warden = meanwhile.enter_context(contextlib.closing(Warden()))
        host, reachable = listening_hosts(asked, settings, launcher)
        port = meanwhile.enter_context(reserve_port(host)).getsockname()[1]
        settings = dataclasses.replace(settings, listen=(host, port), advertise=reachable)
        public = secret.public_key().public_bytes_raw().hex()
        offer = [warden.folder(), settings.node, format_host_port(reachable, port), public]
    lines = launcher.allgather(json.dumps(offer))
    folders, nodes, addresses, publics = zip(*(json.loads(lines[r]) for r in starters), strict=True)
    index = starters.index(starter)
    socket, key_file = (os.path.join(folders[index], name) for name in ("rmld.sock", "key"))
    hold = Hold(folders[index])
    on_failure.callback(hold.release)

    sealed = []
    if launcher.rank == 0 and not settings.key_file:
        keyfile.generate(key_file)
        sealed = [_seal(Path(key_file).read_bytes(), public) for public in publics[1:]]
    sealed = launcher.broadcast(" ".join(sealed)).split()
    if warden:
        if index and not settings.key_file:
            with open(os.open(key_file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(_SUITE.decrypt(bytes.fromhex(sealed[index - 1]), secret))
        parent = parent_rank(index)
        settings = dataclasses.replace(
            settings,
            socket=socket,
            key_file=settings.key_file or key_file,
            join=() if parent is None else (addresses[parent],),
            bootstrap=None,
        )
        warden.run(settings, job, launcher.rank, cpus)
    waits = patience.waits(settings.join_timeout)
    # Two rounds, so that nobody waits for a node whose daemon did not even start.
    for wanted in (nodes[index : index + 1], nodes):
        if warden:
            _await_nodes(warden, settings, wanted, waits)
        launcher.allgather("")
    return Daemons(job, socket, hold)


def _find_nodes(settings: Settings, launcher: Launcher) -> tuple[str, list[int], int, list[int]]:
    """The job's name, the ranks that start a daemon, the one that starts ours, and its CPUs."""
    # To share a daemon, ranks must be able to open its socket.
    folder = os.stat(parent := folder_for_holds())
    site = ascii((launcher.network, os.geteuid(), parent, folder.st_dev, folder.st_ino))
    mask = sum(1 << cpu for cpu in os.sched_getaffinity(0))
    lines = launcher.allgather(f"{os.urandom(8).hex()} {bool(settings.key_file)} {mask:x} {site}")
    tokens, keyed, masks, sites = zip(*(line.split(" ", 3) for line in lines), strict=True)
    if len(set(keyed)) > 1:
        raise SetupError("only some ranks have RML_KEY_FILE", "set it for all, or for none")
    lowest: dict[str, int] = {}
    for rank, each in enumerate(sites):
        lowest.setdefault(each, rank)
        if each == site:  # a launcher often binds each rank to one core, on which MPI spins
            mask |= int(masks[rank], 16)
    cpus = [cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1]
    return f"job-{tokens[0]}", list(lowest.values()), lowest[site], cpus


def _seal(key: bytes, public: str) -> str:
    """The other launcher's channel is seldom secret: anyone may read torch's store."""
    return _SUITE.encrypt(key, X25519PublicKey.from_public_bytes(bytes.fromhex(public))).hex()


def _await_nodes(
    warden: Warden, settings: Settings, names: tuple[str, ...], waits: Iterator[float]
) -> None:
    absent = list(names)
    while True:
        with (
            contextlib.suppress(DaemonUnavailable, Timeout),
            rml.connect(socket=settings.socket) as client,
        ):
            while True:
                up = {node.name for node in client.nodes() if node.state == "up"}
                if not (absent := [name for name in names if name not in up]):
                    return
                _pause(warden, settings, absent, waits)
        _pause(warden, settings, absent, waits)


def _pause(warden: Warden, settings: Settings, absent: list[str], waits: Iterator[float]) -> None:
    seconds = next(waits, None)
    if warden.ends_within(seconds or 0):
        raise SetupError(f"the daemon of {settings.node} has ended", "see what it printed there")
    if seconds is None:
        raise SetupError(
            f"after {settings.join_timeout:g} s these nodes are not up: {', '.join(absent[:20])}",
            "name an interface that all can reach in RML_ADVERTISE, or raise RML_JOIN_TIMEOUT",
        )
