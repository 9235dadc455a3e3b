"""What the ranks of one launch agree on before their daemons can talk."""

import hashlib
import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from rml import address, limits
from rml.bootstrap.folder import FolderChannel
from rml.bootstrap.pmi import PmiStore
from rml.bootstrap.pmix import PmixStore, UnreachableError
from rml.bootstrap.ranks import Place, find_place, is_launched, refusal, without_pmi
from rml.bootstrap.tree import TreeChannel
from rml.errors import SetupError
from rml.formats import radix

_Summary = TypeVar("_Summary")  # made of what JSON has


class Roster(NamedTuple):
    join: list[str]  # HOST:PORT of the few ranks that this one dials
    nodes: list[str]  # every node's name, by rank


class Channel(Protocol):
    def share(self, value: str, summarize: Callable[[list[str]], Any]) -> Any:
        """A round: what `summarize` makes, on one rank or on each, of all their values."""

    def value_of(self, rank: int) -> str:
        """In the last round."""

    def close(self, *, complete: bool) -> None: ...


class Gatherer(Protocol):
    def allgather(self, value: str) -> list[str]: ...

    def close(self, *, complete: bool) -> None: ...


class Gathering:
    """The channel of ranks that get all values at once anyway."""

    def __init__(self, gatherer: Gatherer) -> None:
        self._gatherer = gatherer
        self._values: list[str] = []

    def share(self, value: str, summarize: Callable[[list[str]], Any]) -> Any:
        self._values = self._gatherer.allgather(value)
        return summarize(self._values)

    def value_of(self, rank: int) -> str:
        return self._values[rank]

    def close(self, *, complete: bool) -> None:
        self._gatherer.close(complete=complete)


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
        hosts = self._share(f"{self.network} {host}", _two_hosts)
        others = [name for network, name in hosts.items() if network != self.network]
        self.one_host = not others
        self.peer_hint = others[0] if others else None

    def allgather(self, value: str) -> list[str]:
        """Each rank's short text, by rank. It is cheap if the texts are much alike."""
        return self._share(value, list)

    def broadcast(self, value: str) -> str:
        """Rank 0's text."""
        return self._share("" if self.rank else value, lambda values: values[0])

    def firsts(self, *claims: object) -> list[bool]:
        """For each claim, whether no lower rank makes it too."""
        return self._share(" ".join(map(_digest, claims)), _firsts)[self.rank]

    def _share(self, value: str, summarize: Callable[[list[str]], _Summary]) -> _Summary:
        try:
            summary: _Summary = self._channel.share(value, summarize)
        except BaseException:
            self.close()
            raise
        return summary

    def exchange(self, node: str, address: str) -> Roster:
        """`roster`, as the last call."""
        roster = self.roster(node, address)
        self.finish()
        return roster

    def roster(self, node: str, address: str) -> Roster:
        nodes = self._share(f"{node} {address}", lambda lines: [x.split()[0] for x in lines])
        parent = parent_rank(self.rank)
        return Roster([] if parent is None else self._channel.value_of(parent).split()[1:], nodes)

    def finish(self) -> None:
        """Tell the launcher that this rank has done its part."""
        self._channel.close(complete=True)

    def close(self) -> None:
        """Give up, unless finished."""
        self._channel.close(complete=False)


def open_launcher(spec: str, timeout: float) -> Launcher:
    """Meet the other ranks as --bootstrap says. This takes PMI_* out of os.environ."""
    env = dict(os.environ)
    host = default_node_name(env)
    try:
        channel, place = _open_channel(spec, env, timeout)
    finally:
        for name in env.keys() - without_pmi(env).keys():
            del os.environ[name]
    return Launcher(channel, place, host)


def _open_channel(spec: str, env: Mapping[str, str], timeout: float) -> tuple[Channel, Place]:
    if spec == "alone" or (spec == "auto" and not is_launched(env)):
        return Gathering(_Alone()), Place(0, 1, "")
    if spec == "pmi" or (spec == "auto" and "PMI_FD" in env):
        place = find_place({key: env[key] for key in ("PMI_RANK", "PMI_SIZE") if key in env})
        if place is None or "PMI_FD" not in env:
            raise SetupError(
                "--bootstrap pmi needs PMI_FD, PMI_RANK and PMI_SIZE: start it with MPICH's "
                "mpiexec, srun --mpi=pmi2 or flux run, or use --bootstrap dir:PATH"
            )
        return TreeChannel(PmiStore(env, place, timeout)), place
    if spec == "pmix" or (spec == "auto" and "PMIX_RANK" in env):
        try:
            store = PmixStore(env, timeout)
            return TreeChannel(store), store.place
        except UnreachableError:
            # As in a container without libpmix. A folder will do if other variables tell as much.
            place = None if spec == "pmix" else find_place(env)
            if place is None or str(place.rank) != env["PMIX_RANK"]:
                raise
    return _open_folder(spec, env, timeout)


def _open_folder(spec: str, env: Mapping[str, str], timeout: float) -> tuple[Channel, Place]:
    place = find_place(env)
    if place is None:
        raise refusal(env) or SetupError(
            f"--bootstrap {spec} found no rank in the environment: start it with mpirun, mpiexec "
            "or srun, or set PMI_RANK and PMI_SIZE"
        )
    if place.size == 1:
        return Gathering(_Alone()), place
    if spec == "auto" and not place.job:
        raise SetupError(
            "the launcher does not name this job, so its ranks could meet those of another: "
            "set PMI_JOBID to a name of its own, or give it a folder with --bootstrap dir:PATH"
        )
    # The home folder is the one place that a cluster's nodes nearly always share.
    folder = os.path.expanduser("~/.cache") if spec == "auto" else spec.removeprefix("dir:")
    return Gathering(FolderChannel(folder, place, timeout)), place


def default_node_name(env: Mapping[str, str]) -> str:
    """The batch system's name for this host, else the host name, never shortened."""
    name = env.get("SLURMD_NODENAME") or socket.gethostname()
    try:
        return address.check_node(name)
    except ValueError as error:
        raise SetupError(f"this host has a {error}", "choose a name with --node") from None


def _two_hosts(lines: list[str]) -> dict[str, str]:
    """By network. Two are enough to show each rank one that is not its own."""
    hosts: dict[str, str] = {}
    for network, host in map(str.split, lines):
        if len(hosts) < 2:
            hosts.setdefault(network, host)
    return hosts


def _firsts(lines: list[str]) -> list[list[bool]]:
    lowest: dict[tuple[int, str], int] = {}
    return [
        [lowest.setdefault(claim, rank) == rank for claim in enumerate(line.split())]
        for rank, line in enumerate(lines)
    ]


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
