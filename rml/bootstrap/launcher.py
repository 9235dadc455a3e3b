"""What the ranks of one launch agree on before their daemons can talk."""

import hashlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from rml import address, limits
from rml.bootstrap.folder import FolderChannel
from rml.bootstrap.pmi import PmiChannel
from rml.bootstrap.ranks import Place, find_place, is_launched, without_pmi
from rml.errors import SetupError
from rml.formats import radix


class Roster(NamedTuple):
    join: list[str]  # HOST:PORT of the few ranks that this one dials
    nodes: list[str]  # every node's name, by rank


class Channel(Protocol):
    def allgather(self, value: str) -> list[str]: ...

    def close(self, *, complete: bool) -> None: ...


class _Alone:
    def allgather(self, value: str) -> list[str]:
        return [value]

    def close(self, *, complete: bool) -> None:
        """Nothing was opened."""


def parent_rank(rank: int) -> int | None:
    return radix.parent(rank, limits.RANK_RADIX)


def child_ranks(rank: int, size: int) -> list[int]:
    return radix.children(rank, size, limits.RANK_RADIX)


def numbered_node(base: str, number: int) -> str:
    """No host's name ends in a dot and a number, so this takes nobody else's."""
    suffix = f".{number}"
    return base[: limits.NAME_LENGTH - len(suffix)] + suffix


class Launcher:
    """Most calls wait for all ranks, which must make the same ones in the same order."""

    def __init__(self, channel: Channel, place: Place, host: str) -> None:
        self.rank, self.size = place.rank, place.size
        self._channel = channel
        self.machine = _digest(socket.gethostname(), _boot_id())
        # Containers on one machine may each have a loopback of their own.
        self.network = _digest(self.machine, os.readlink("/proc/self/ns/net"))
        hosts = [line.split(" ", 1) for line in self.allgather(f"{self.network} {host}")]
        others = [name for network, name in hosts if network != self.network]
        self.one_host = not others
        self.peer_hint = others[0] if others else None

    def allgather(self, value: str) -> list[str]:
        """Each rank's short text, by rank."""
        try:
            return self._channel.allgather(value)
        except BaseException:
            self.close()
            raise

    def firsts(self, *claims: object) -> list[bool]:
        """For each claim, whether no lower rank makes it too. A round costs a read of each rank."""
        mine = [_digest(claim) for claim in claims]
        lower = [line.split() for line in self.allgather(" ".join(mine))[: self.rank]]
        return [all(theirs[at] != own for theirs in lower) for at, own in enumerate(mine)]

    def exchange(self, node: str, address: str) -> Roster:
        """`roster`, as the last call."""
        roster = self.roster(node, address)
        self.finish()
        return roster

    def roster(self, node: str, address: str) -> Roster:
        entries = [line.split(" ", 1) for line in self.allgather(f"{node} {address}")]
        parent = parent_rank(self.rank)
        return Roster([] if parent is None else [entries[parent][1]], [name for name, _ in entries])

    def finish(self) -> None:
        """Tell the launcher that this rank has done its part."""
        self._channel.close(complete=True)

    def close(self) -> None:
        """Give up, unless finished."""
        self._channel.close(complete=False)


def open_launcher(spec: str, timeout: float) -> Launcher:
    """Meet the other ranks as --bootstrap says. This takes PMI_* out of os.environ."""
    env = dict(os.environ)
    for name in env.keys() - without_pmi(env).keys():
        del os.environ[name]
    host = default_node_name(env)
    if spec == "alone" or (spec == "auto" and not is_launched(env)):
        return Launcher(_Alone(), Place(0, 1, ""), host)
    if spec == "pmi" or (spec == "auto" and "PMI_FD" in env):
        place = find_place({key: env[key] for key in ("PMI_RANK", "PMI_SIZE") if key in env})
        if place is None or "PMI_FD" not in env:
            raise SetupError(
                "--bootstrap pmi needs PMI_FD, PMI_RANK and PMI_SIZE: start it with MPICH's "
                "mpiexec, srun --mpi=pmi2 or flux run, or use --bootstrap dir:PATH"
            )
        return Launcher(PmiChannel(env, place, timeout), place, host)
    place = find_place(env)
    if place is None:
        raise SetupError(
            f"--bootstrap {spec} found no rank in the environment: start it with mpirun, mpiexec "
            "or srun, or set PMI_RANK and PMI_SIZE"
        )
    if place.size == 1:
        return Launcher(_Alone(), place, host)
    if spec == "auto" and not place.job:
        raise SetupError(
            "the launcher does not name this job, so its ranks could meet those of another: "
            "set PMI_JOBID to a name of its own, or give it a folder with --bootstrap dir:PATH"
        )
    # The home folder is the one place that a cluster's nodes nearly always share.
    folder = os.path.expanduser("~/.cache") if spec == "auto" else spec.removeprefix("dir:")
    return Launcher(FolderChannel(folder, place, timeout), place, host)


def default_node_name(env: Mapping[str, str]) -> str:
    """The batch system's name for this host, else the host name, never shortened."""
    name = env.get("SLURMD_NODENAME") or socket.gethostname()
    try:
        return address.check_node(name)
    except ValueError as error:
        raise SetupError(f"this host has a {error}", "choose a name with --node") from None


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
