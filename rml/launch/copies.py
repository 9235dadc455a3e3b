"""The copies of one launcher rank: starting them, and what follows when one of them fails."""

import contextlib
import os
import signal
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, NamedTuple

import trio

from rml import limits
from rml.client.groups.world import bystander_tag, waiting_tag
from rml.errors import DaemonUnavailable, SetupError
from rml.launch import scripts
from rml.launch.environment import environment
from rml.launch.keeper import STOPPING
from rml.launch.peers import Activity, Peers
from rml.launch.plan import Plan, Slot
from rml.launch.processes import Child, Processes, all_ended
from rml.launch.suspension import Suspension
from rml.trio import Client

NOT_FOUND, NOT_RUNNABLE = 127, 126  # as a shell has them
_IN_TRANSIT = 0.1  # seconds for a copy's last message to come from another of this host's daemons


class Program(NamedTuple):
    command: Sequence[str]
    restarts: int = 0  # of each copy
    keep_going: bool = False  # without a copy that has failed, and has no restart left
    grace: float = limits.STOP_GRACE  # between SIGTERM and SIGKILL
    label: bool = False
    output_dir: str | None = None


class Copies:
    _client: Client
    _peers: Peers
    _tasks: trio.Nursery

    def __init__(
        self,
        plan: Plan,
        program: Program,
        processes: Processes,
        suspension: Suspension,
        fail: Callable[[int, str], None],
        say: Callable[[str], None],
    ) -> None:
        self.stopping = False  # no copy starts any more, and any failure is the job's
        self._plan = plan
        self._program = program
        self._processes = processes
        self._suspension = suspension
        self._fail = fail
        self._say = say
        self._latest: dict[int, Child] = {}  # by rank, as are the next two
        self._replaced: dict[int, Child] = {}
        self._activity: dict[int, Activity] = {}
        self._counts = Counter[Activity]()
        self._blamed = trio.Event()  # a failure has been given as the job's status
        suspension.signal_copies = self.signal

    async def run(self, client: Client, peers: Peers) -> None:
        """Until the last has ended."""
        self._client, self._peers = client, peers
        async with trio.open_nursery() as self._tasks:
            async with trio.open_nursery() as minders:
                for slot in self._plan.slots():
                    if copy := self._start(slot, 0):
                        minders.start_soon(self._mind, slot, copy)
            self._tasks.cancel_scope.cancel()
        if not self._latest:
            peers.set_activity(min(Activity))  # which leaves the job's to the other ranks
        # A program behind a wrapper script, or a filter of its output, may still be at work.
        with trio.move_on_after(max(self._program.grace, limits.STOP_GRACE)):
            await all_ended(list(self._latest.values()))

    def any_running(self) -> bool:
        return any(not copy.ended.is_set() for copy in self._latest.values())

    def signal(self, number: int) -> None:
        for copy in self._latest.values():
            copy.signal(number, passed_on=True)

    def note_failure(self) -> None:
        self._blamed.set()

    def dismiss(self) -> None:
        """Nobody is left to take in those that wait, so the failures before them stand."""
        for rank, activity in self._activity.items():
            if activity is Activity.WAITING:
                before = self._replaced[rank]
                reason = f"{before.fate()}, and the others ended before its replacement could join"
                self._fail(before.status, reason)

    def _start(self, slot: Slot, restart: int) -> Child | None:
        if self.stopping:
            return None
        program = self._program.command[0]
        if fault := scripts.fault_of_first_line(program):
            self._fail(NOT_RUNNABLE, f"cannot run {program}: {fault}")
            return None
        try:
            with contextlib.ExitStack() as stack:
                copy = self._spawn(slot, restart, self._open_files(stack, slot.rank, restart))
        except SetupError as error:
            self._fail(1, str(error))
            return None
        except OSError as error:
            status = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
            self._fail(status, f"cannot run {program}: {scripts.explain(program, error)}")
            return None
        self._latest[slot.rank] = copy
        if self._suspension.active:
            copy.signal(signal.SIGTSTP)
        self._note(slot.rank, Activity.WORKING)
        return copy

    def _open_files(self, stack: contextlib.ExitStack, rank: int, restart: int) -> list[IO[bytes]]:
        """A copy's own standard output and error, if it is to have them."""
        if (folder := self._program.output_dir) is None:
            return []
        paths = [os.path.join(folder, f"rank-{rank}.{kind}") for kind in ("out", "err")]
        try:
            os.makedirs(folder, exist_ok=True)
            return [stack.enter_context(open(path, "ab" if restart else "wb")) for path in paths]
        except OSError as error:
            raise SetupError(
                f"cannot write {error.filename} ({error.strerror})", "give another --output-dir"
            ) from None

    def _spawn(self, slot: Slot, restart: int, files: list[IO[bytes]]) -> Child:
        start = partial(
            self._processes.start,
            f"rank {slot.rank} on {slot.daemon.node}",
            env=environment(self._plan, slot, restart),
            stdin=slot.rank == 0,
            descriptors=True,
            files=files,
            prefix=f"{slot.rank}: ".encode() * self._program.label,
        )
        try:
            return start(self._program.command)
        except OSError as error:
            if command := scripts.for_the_shell(self._program.command, error):
                return start(command)
            raise

    async def _mind(self, slot: Slot, copy: Child) -> None:
        await copy.ended.wait()
        for restart in range(1, self._program.restarts + 1):
            if copy.status - 128 in STOPPING:  # a terminal's signal reaches copy 0 before us
                await trio.sleep(_IN_TRANSIT)
            if not copy.status or self.stopping:
                break
            self._say(f"{copy.fate()}; restart {restart} of {self._program.restarts}")
            await _clear_away(copy, self._program.grace)
            if not (successor := self._start(slot, restart)):
                break
            self._replaced[slot.rank], copy = copy, successor
            async with trio.open_nursery() as listener:
                listener.start_soon(self._follow_waiting, slot.rank, restart)
                await copy.ended.wait()
                listener.cancel_scope.cancel()
            self._note(slot.rank, Activity.WORKING)  # until it is clear what follows
        await self._conclude(slot.rank, copy)
        self._note(slot.rank, Activity.ENDED)

    async def _follow_waiting(self, rank: int, restart: int) -> None:
        with contextlib.suppress(DaemonUnavailable):
            while True:
                message = await self._client.recv(waiting_tag(rank, restart))
                self._note(rank, Activity.WAITING if message.data else Activity.WORKING)

    async def _conclude(self, rank: int, copy: Child) -> None:
        goes_on = self._program.keep_going and not self.stopping
        if copy.status and goes_on:
            self._say(f"{copy.fate()}; the job goes on")
            self._tasks.start_soon(_clear_away, copy, self._program.grace)
        with contextlib.suppress(DaemonUnavailable):
            if goes_on or not copy.status:  # nobody will take its place, or should wait for that
                self._client.call_off(self._plan.world, copy.fate())
            if copy.status and not self.stopping and await self._is_bystander(rank):
                # The copy that broke its group may be slower to exit, and has the better story.
                with trio.move_on_after(limits.BLAME_GRACE):
                    await self._blamed.wait()
        if copy.status and goes_on:
            self._peers.tolerate(copy.status)
            self.note_failure()
        elif copy.status:
            self._fail(copy.status, copy.fate())

    async def _is_bystander(self, rank: int) -> bool:
        return bool(await self._client.probe(bystander_tag(rank), None, _IN_TRANSIT))

    def _note(self, rank: int, activity: Activity) -> None:
        if rank in self._activity:
            self._counts[self._activity[rank]] -= 1
        self._activity[rank] = activity
        self._counts[activity] += 1
        self._peers.set_activity(max(+self._counts))


async def _clear_away(copy: Child, grace: float) -> None:
    """What a failed copy has left in its process group may hold its names, ports or GPU."""
    for number, seconds in (signal.SIGTERM, grace), (signal.SIGKILL, limits.STOP_GRACE):
        copy.signal(number)
        with trio.move_on_after(seconds):
            await copy.group_ended.wait()
