"""A client of the PMI-1 wire protocol, which MPICH's mpiexec, srun --mpi=pmi2 and Flux serve."""

import contextlib
import os
import select
from collections.abc import Mapping

from rml import limits
from rml.bootstrap import patience
from rml.bootstrap.ranks import Place, timed_out
from rml.errors import SetupError

_SHORTEST_VALUE = 16  # that is of any use
_LONGEST_VALUE = 768  # servers that offer 1,024 may read no more than that for the whole line


class PmiStore:
    """Strictly one short line out, then one line back: some servers read no further."""

    def __init__(self, env: Mapping[str, str], place: Place, timeout: float) -> None:
        self.place = place
        self._fd = _inherited_descriptor(env)
        self._timeout = timeout
        self._received = b""
        self._in_barrier = False
        self._owed = False  # an answer, which the next request would take for its own
        try:
            self._call("init", "response_to_init", pmi_version=1, pmi_subversion=1)
            most = int(self._call("get_maxes", "maxes")["vallen_max"])
            self._space = self._call("get_my_kvsname", "my_kvsname")["kvsname"]
        except (KeyError, ValueError):
            most = 0
        if most < _SHORTEST_VALUE:
            raise SetupError(
                "the launcher does not answer in PMI-1 on PMI_FD", "use --bootstrap dir:PATH"
            )
        self.longest = min(most - 1, _LONGEST_VALUE)
        # Hydra, known by this variable, hides all puts until the barrier ends, but shows
        # published names at once. They tell who is missing when the barrier never ends.
        self._publishes = "MPI_LOCALNRANKS" in env
        if self._publishes:
            self._ask("publish_name", timeout, service=self._service(place.rank), port="here")

    def put(self, key: str, value: str) -> None:
        key = f"{key}-{self.place.rank}"
        self._call("put", "put_result", kvsname=self._space, key=key, value=value)

    def barrier(self, key: str) -> None:
        self._send("barrier_in")
        if (reply := self._receive(self._timeout)) is not None:
            _check("barrier_in", "barrier_out", reply)
            return
        self._in_barrier = True
        absent = self._absent(key)
        if self._in_barrier or self._owed:  # or else the last rank has come meanwhile
            raise timed_out(self._timeout, self.place, absent)

    def get(self, rank: int, key: str) -> str:
        reply = self._call("get", "get_result", kvsname=self._space, key=f"{key}-{rank}")
        return reply.get("value", "")

    def close(self, *, complete: bool) -> None:
        """A launcher ends the whole job once a rank hangs up without finalizing.

        After a failure that is wanted, but only when the cause has been printed: so then the
        descriptor stays open until this process exits.
        """
        if complete:
            with contextlib.suppress(SetupError):
                self._ask("finalize", limits.PMI_PARTING)
            os.close(self._fd)

    def _service(self, rank: int) -> str:
        return f"rml-{self._space}-{rank}"

    def _absent(self, key: str) -> list[int]:
        """Who has not come, asked from within the barrier. Not every server will say."""
        absent = []
        with contextlib.suppress(SetupError):
            for rank in range(self.place.size):
                if self._in_barrier and not self._has_come(rank, key):
                    absent.append(rank)
        return [] if self.place.rank in absent else absent

    def _has_come(self, rank: int, key: str) -> bool:
        if self._publishes:
            reply = self._ask("lookup_name", limits.PMI_PARTING, service=self._service(rank))
        else:
            reply = self._ask("get", limits.PMI_PARTING, kvsname=self._space, key=f"{key}-{rank}")
        return reply.get("rc", "0") == "0"

    def _call(self, command: str, answer: str, **fields: object) -> dict[str, str]:
        return _check(command, answer, self._ask(command, self._timeout, **fields))

    def _ask(self, command: str, timeout: float, **fields: object) -> dict[str, str]:
        if not self._owed:
            self._owed = True
            self._send(command, **fields)
            reply = self._receive(timeout)
            if self._in_barrier and reply and reply.get("cmd") == "barrier_out":
                self._in_barrier = False
                reply = self._receive(timeout)
            if reply is not None:
                self._owed = False
                return reply
        raise SetupError(
            f"the launcher did not answer PMI's {command} in {timeout:g} s",
            "see its own messages, raise --join-timeout, or use --bootstrap dir:PATH",
        )

    def _send(self, command: str, **fields: object) -> None:
        words = [f"cmd={command}", *(f"{key}={value}" for key, value in fields.items())]
        try:
            os.write(self._fd, " ".join(words).encode() + b"\n")
        except OSError as error:
            raise _broken(error) from None

    def _receive(self, timeout: float) -> dict[str, str] | None:
        waiter, waits = select.poll(), patience.waits(timeout)
        waiter.register(self._fd, select.POLLIN)
        while b"\n" not in self._received:
            if not any(waiter.poll(1000 * seconds) for seconds in waits):
                return None
            try:
                data = os.read(self._fd, limits.PMI_LINE)
            except OSError as error:
                raise _broken(error) from None
            if not data or len(self._received) > limits.PMI_LINE:
                raise _broken("a line has no end" if data else "it was closed")
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        return dict(word.partition("=")[::2] for word in line.decode(errors="replace").split())


def _check(command: str, answer: str, reply: dict[str, str]) -> dict[str, str]:
    if reply.get("cmd") != answer or reply.get("rc", "0") != "0":
        said = " ".join(f"{key}={value}" for key, value in reply.items())
        raise SetupError(
            f"the launcher refused PMI's {command} with {said!r:.200}",
            "start every rank with the same command, or use --bootstrap dir:PATH",
        )
    return reply


def _broken(cause: object) -> SetupError:
    return SetupError(
        f"the launcher's PMI connection broke ({cause})", "see the launcher's own messages"
    )


def _inherited_descriptor(env: Mapping[str, str]) -> int:
    try:
        fd = int(env["PMI_FD"])
        os.set_inheritable(fd, False)
    except (ValueError, OverflowError, OSError):
        raise SetupError(
            f"PMI_FD={env['PMI_FD']!r:.20} is not an open descriptor: have the launcher start "
            "this command itself, or use --bootstrap dir:PATH"
        ) from None
    return fd
