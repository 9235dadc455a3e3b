"""A client of the PMI-1 wire protocol, which MPICH's mpiexec, srun --mpi=pmi2 and Flux serve."""

import contextlib
import os
import select
import time
from collections.abc import Mapping

from rml import limits
from rml.bootstrap.ranks import Place, name_ranks
from rml.errors import SetupError


class PmiChannel:
    """Strictly one short line out, then one line back: some servers read no further."""

    def __init__(self, env: Mapping[str, str], place: Place, timeout: float) -> None:
        self._fd = _inherited_descriptor(env)
        self._place = place
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._received = b""
        self._round = 0
        try:
            self._call("init", "response_to_init", pmi_version=1, pmi_subversion=1)
            self._longest = int(self._call("get_maxes", "maxes")["vallen_max"])
            self._space = self._call("get_my_kvsname", "my_kvsname")["kvsname"]
            # Hydra, known by this variable, hides all puts until the barrier ends, but shows
            # published names at once. They tell who is missing when the barrier never ends.
            self._publishes = "MPI_LOCALNRANKS" in env
            if self._publishes:
                self._ask("publish_name", service=self._service(place.rank), port="here")
        except (TimeoutError, KeyError, ValueError):
            raise SetupError(
                "the launcher does not answer in PMI-1 on PMI_FD: use --bootstrap dir:PATH"
            ) from None

    def allgather(self, value: str) -> list[str]:
        encoded = (value + "\n").encode().hex()  # never empty, and free of spaces and '='
        if len(encoded) >= self._longest:
            raise SetupError(
                f"{value!r} is too long for this launcher's PMI: use --bootstrap dir:PATH"
            )
        self._round += 1
        self._deadline = time.monotonic() + self._timeout
        key = self._key(self._place.rank)
        try:
            self._call("put", "put_result", kvsname=self._space, key=key, value=encoded)
            self._call("barrier_in", "barrier_out")
            return [self._get(rank) for rank in range(self._place.size)]
        except TimeoutError:
            absent = self._absent()
            raise SetupError(
                f"timed out after {self._timeout:g} s waiting for {absent}: start every rank "
                "with the same command, or raise --join-timeout"
            ) from None

    def close(self, *, complete: bool) -> None:
        """A launcher ends the whole job once a rank hangs up without finalizing.

        After a failure that is wanted, but only when the cause has been printed: so then the
        descriptor stays open until this process exits.
        """
        if complete:
            self._deadline = time.monotonic() + limits.PMI_PARTING
            with contextlib.suppress(TimeoutError, SetupError):
                self._ask("finalize")
            os.close(self._fd)

    def _key(self, rank: int) -> str:
        return f"rml-{self._round}-{rank}"

    def _service(self, rank: int) -> str:
        return f"rml-{self._space}-{rank}"

    def _get(self, rank: int) -> str:
        reply = self._call("get", "get_result", kvsname=self._space, key=self._key(rank))
        try:
            return bytes.fromhex(reply["value"]).decode().removesuffix("\n")
        except (KeyError, ValueError):
            raise SetupError(
                f"rank {rank}'s PMI value is not rml's: start every rank with the same command"
            ) from None

    def _absent(self) -> str:
        """Who has not come, asked from within the barrier. Not every server will say."""
        self._deadline = time.monotonic() + limits.PMI_PARTING
        with contextlib.suppress(TimeoutError, SetupError):
            absent = [rank for rank in range(self._place.size) if not self._has_come(rank)]
            if absent and self._place.rank not in absent:
                return name_ranks(absent)
        if self._place.size == 2:
            return name_ranks([1 - self._place.rank])
        return "the other ranks (this launcher does not say which; --bootstrap dir:PATH would)"

    def _has_come(self, rank: int) -> bool:
        if self._publishes:
            reply = self._ask("lookup_name", service=self._service(rank))
        else:
            reply = self._ask("get", kvsname=self._space, key=self._key(rank))
        return reply.get("rc", "0") == "0"

    def _call(self, command: str, answer: str, **fields: object) -> dict[str, str]:
        reply = self._ask(command, **fields)
        if reply.get("cmd") != answer or reply.get("rc", "0") != "0":
            said = " ".join(f"{key}={value}" for key, value in reply.items())
            raise SetupError(
                f"the launcher refused PMI's {command} with {said!r:.200}: "
                "start every rank with the same command, or use --bootstrap dir:PATH"
            )
        return reply

    def _ask(self, command: str, **fields: object) -> dict[str, str]:
        words = [f"cmd={command}", *(f"{key}={value}" for key, value in fields.items())]
        try:
            os.write(self._fd, " ".join(words).encode() + b"\n")
            line = self._read_line()
        except TimeoutError:
            raise
        except OSError as error:
            raise SetupError(
                f"the launcher's PMI connection broke during {command} ({error}): "
                "see the launcher's own messages"
            ) from None
        return dict(word.partition("=")[::2] for word in line.split())

    def _read_line(self) -> str:
        waiter = select.poll()
        waiter.register(self._fd, select.POLLIN)
        while b"\n" not in self._received:
            if not waiter.poll(max(0.0, self._deadline - time.monotonic()) * 1000):
                raise TimeoutError
            data = os.read(self._fd, limits.PMI_LINE)
            if not data or len(self._received) > limits.PMI_LINE:
                raise ConnectionError("a line has no end" if data else "it was closed")
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        return line.decode(errors="replace")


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
