"""What the ranks of one launch agree on before their daemons can talk."""

import contextlib
import hashlib
import json
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from rml import address, limits
from rml.bootstrap.folder import FolderChannel
from rml.bootstrap.pmi import PmiStore
from rml.bootstrap.pmix import PmixStore, UnreachableError
from rml.bootstrap.ranks import Place, find_place, is_launched, refusal, without_pmi
from rml.bootstrap.tree import TreeChannel
from rml.errors import SetupError
from rml.formats import radix

_OWN_HOST = "\0"  # stands for the name of a rank's host, which all know after the first round
_SAME = "="


class Roster(NamedTuple):
    join: list[str]  # HOST:PORT of the few ranks that this one dials
    nodes: list[str]  # every node's name, by rank


class Channel(Protocol):
    def allgather(self, value: str, aside: str) -> list[str]:
        """A round: the values of all ranks. What does not fold, such as an address, goes aside."""

    def aside_of(self, rank: int) -> str:
        """In the last round."""

    def close(self, *, complete: bool) -> None: ...


class Gatherer(Protocol):
    def allgather(self, value: str) -> list[str]: ...

    def close(self, *, complete: bool) -> None: ...


class Gathering:
    """The channel of ranks that get all values at once anyway."""

    def __init__(self, gatherer: Gatherer) -> None:
        self._gatherer = gatherer
        self._asides: list[str] = []

    def allgather(self, value: str, aside: str) -> list[str]:
        pairs = list(map(json.loads, self._gatherer.allgather(json.dumps([value, aside]))))
        self._asides = [pair[1] for pair in pairs]
        return [pair[0] for pair in pairs]

    def aside_of(self, rank: int) -> str:
        return self._asides[rank]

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
        hostname = socket.gethostname()
        self.machine = _digest(hostname, _boot_id())
        # Containers on one machine may each have a loopback of their own.
        self.network = _digest(self.machine, os.readlink("/proc/self/ns/net"))
        with self._giving_up():
            lines = channel.allgather(f"{host} {hostname.replace(host, _OWN_HOST)}", self.network)
            self._hosts = [line.partition(" ")[0] for line in lines]
            hostnames = self._with_hosts([line.partition(" ")[2] for line in lines])
            self._first_namesake = hostnames.index(hostname)
            self._has_namesakes = len(set(hostnames)) < self.size  # anywhere in the job
            apart = [each != hostname for each in hostnames]
            if not any(apart):
                kinds = self.allgather(str(channel.aside_of(0) == self.network))
                apart = [kind != kinds[self.rank] for kind in kinds]
        self.one_host = not any(apart)
        self.peer_hint = None if self.one_host else self._hosts[apart.index(True)]

    def allgather(self, value: str, aside: str = "") -> list[str]:
        """Each rank's short text, by rank. Cheap if they differ only by host or by counting."""
        with self._giving_up():
            general = value.replace(self._hosts[self.rank], _OWN_HOST)
            return self._with_hosts(self._channel.allgather(general, aside))

    def broadcast(self, value: str) -> str:
        """Rank 0's text."""
        return self.allgather("" if self.rank else value)[0]

    def firsts(self, *claims: object, here: Sequence[object] = ()) -> list[bool]:
        """For each claim, whether no lower rank makes it too; then so for each on this host."""
        digests = [_digest(socket.gethostname(), claim) for claim in here]
        lines = self.allgather(json.dumps(list(map(ascii, claims))), " ".join(digests))
        firsts = _firsts(list(map(json.loads, lines[: self.rank + 1])))
        if not self._has_namesakes:
            return firsts + [True] * len(here)
        # Digests do not fold, so only those are told that differ from the host's first rank's.
        with self._giving_up():
            theirs = self._channel.aside_of(self._first_namesake).split()
        told = [_SAME if own == other else own for own, other in zip(digests, theirs, strict=True)]
        lines = self.allgather(" ".join(told))
        news = _firsts([line.split() for line in lines[: self.rank + 1]])
        leads = self.rank == self._first_namesake
        return firsts + [leads or (new and x != _SAME) for new, x in zip(news, told, strict=True)]

    def _with_hosts(self, texts: list[str]) -> list[str]:
        return [x.replace(_OWN_HOST, host) for x, host in zip(texts, self._hosts, strict=True)]

    @contextlib.contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def exchange(self, node: str, address: str) -> Roster:
        """`roster`, as the last call."""
        roster = self.roster(node, address)
        self.finish()
        return roster

    def roster(self, node: str, address: str) -> Roster:
        nodes, parent = self.allgather(node, address), parent_rank(self.rank)
        return Roster([] if parent is None else [self._channel.aside_of(parent)], nodes)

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


def _firsts(rows: list[list[str]]) -> list[bool]:
    """For each claim in the last row, whether it is the first in its column."""
    return [column[-1] not in column[:-1] for column in zip(*rows, strict=True)]


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
