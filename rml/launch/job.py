"""One launcher rank's share of a job, from starting its daemons to stopping them."""

import contextlib
import dataclasses
import functools
import math
import os
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

import trio

import rml.trio
from rml import limits
from rml.bootstrap import patience
from rml.daemon import signals
from rml.daemon.config.settings import Settings, daemon_command
from rml.daemon.config.sources import without_settings
from rml.errors import DaemonUnavailable, Error, SetupError, Timeout
from rml.ipc import shortage
from rml.launch import keeper
from rml.launch.copies import Copies, Program
from rml.launch.layout import Layout
from rml.launch.listing import Notice
from rml.launch.output import Output
from rml.launch.peers import Peers
from rml.launch.plan import Plan, meet, planned
from rml.launch.processes import Child, Processes, all_ended
from rml.launch.suspension import Suspension
from rml.launch.terminal import Terminal

_POLL = 0.02


def run(program: Program, settings: Settings, layout: Layout) -> int:
    """Run the job and return its exit status. This forks, so call it before starting threads."""
    terminal = Terminal.find()

    def in_keeper(folder: Path, suspension: Suspension) -> int:
        patience.stand_still_with(os.getppid())
        _allow_descriptors(layout.daemons, 0)
        with meet(settings) as launcher, planned(settings, launcher, layout, folder) as plan:
            _allow_descriptors(layout.daemons, len(plan.slots()))
            sockets = (daemon.socket for daemon in plan.daemons)
            notice.post(plan.world, plan.launcher.rank, program.command, sockets)
            return trio.run(
                _Job(plan, program, suspension, terminal).run, signals.hold(keeper.heeded_stops())
            )

    with contextlib.closing(Notice()) as notice:
        return keeper.run_kept(in_keeper, terminal)


class _Job:
    _processes: Processes
    _copies: Copies
    _tasks: trio.Nursery
    _writers: trio.Nursery  # those of output, which the job waits for

    def __init__(
        self, plan: Plan, program: Program, suspension: Suspension, terminal: Terminal | None
    ) -> None:
        self._terminal = terminal
        self._suspension = suspension
        self._plan = plan
        self._program = program
        self._settings = plan.daemons[0]
        self._output = Output(self._lose_output, by_lines=plan.size > 1 or program.label)
        self._daemons: list[Child] = []
        self._absent: list[str] = []  # the nodes being waited for
        self._status = 0  # of the first failure that ends the job
        self._tolerated = 0  # of the first that it went on from, with no restart
        self._failed = trio.Event()
        self._over = False  # from now on, daemons are meant to exit
        self._starting = trio.CancelScope()
        self._patience = trio.CancelScope()  # for other ranks
        self._leave_by = math.inf  # once this one must go

    @property
    def _stopping(self) -> bool:
        return self._copies.stopping

    async def run(self, held_signals: Sequence[int]) -> int:
        wanted = (*keeper.heeded(keeper.PASSED_ON), keeper.FRONT_DIED)
        with (
            signals.ignored_afterwards(wanted),
            trio.open_signal_receiver(*wanted, signal.SIGCHLD) as arriving,
        ):
            for number in held_signals:
                signal.raise_signal(number)
            async with trio.open_nursery() as self._tasks:
                async with trio.open_nursery() as self._writers:
                    self._processes = Processes(self._output, self._writers, self._terminal)
                    self._copies = Copies(
                        self._plan,
                        self._program,
                        self._processes,
                        self._suspension,
                        self._fail,
                        self._say,
                    )
                    self._tasks.start_soon(self._handle, arriving)
                    try:
                        await self._start_and_finish()
                    except (Error, OSError) as error:
                        self._fail(1, shortage.explain(error) or str(error))
                    await self._stop_daemons()
                    keeper.kill_descendants()  # which ends the pipes that they held open
                    if self._stopping:
                        self._give_up_on_output()
                self._tasks.cancel_scope.cancel()
        return self._status or self._tolerated

    async def _start_and_finish(self) -> None:
        self._start_daemons()
        await self._until_stopped(self._wait_for_daemons)
        # Ranks cannot hear of a failure through a daemon that did not start.
        with trio.move_on_at(self._leave_by) as self._patience:
            report = functools.partial(self._plan.all_started, not self._stopping)
            if not await trio.to_thread.run_sync(report, abandon_on_cancel=True):
                self._fail(1)
        await self._until_stopped(self._wait_for_nodes)
        if self._stopping:
            return
        socket = self._settings.socket
        client = await rml.trio.connect(self._plan.world, socket=socket, keep=False)
        try:
            await self._run_copies(client)
            # Copies that outlived a broken group have left word, which the daemon would call lost.
            with contextlib.suppress(Error):
                await client.purge(client.name, timeout=limits.LAST_GRACE)
        finally:
            client.abort()

    async def _until_stopped(self, wait: Callable[[], Awaitable[None]]) -> None:
        timer = trio.CancelScope()

        async def time_out(scope: trio.CancelScope) -> None:
            with timer:
                for seconds in patience.waits(self._settings.join_timeout):
                    await trio.sleep(seconds)
                scope.cancel()

        with trio.CancelScope() as self._starting:
            self._tasks.start_soon(time_out, self._starting)
            if not self._stopping:
                await wait()
        timer.cancel()
        if self._starting.cancelled_caught and not self._stopping:
            names = ", ".join(self._absent[:20]) + (", ..." if self._absent[20:] else "")
            self._fail(
                1,
                f"after {self._settings.join_timeout:g} s these nodes are not up: {names}; check "
                "that all share the key file and can reach each other, or raise --join-timeout",
            )

    def _start_daemons(self) -> None:
        env = without_settings(os.environ)
        env.pop("NOTIFY_SOCKET", None)  # a job's daemons are no service
        # A batch system may send these to every process, though they are meant for the copies.
        ignoring = (*keeper.WARNINGS, signal.SIGHUP)
        for settings in self._plan.daemons:
            command = daemon_command(dataclasses.asdict(settings))
            label = f"the daemon of {settings.node}"
            daemon = self._processes.start(label, command, env, ignoring=ignoring)
            self._daemons.append(daemon)
            self._tasks.start_soon(self._mind_daemon, daemon)

    async def _wait_for_daemons(self) -> None:
        for settings in self._plan.daemons:
            self._absent = [str(settings.node)]
            (await _connect_when_ready(settings.socket)).abort()

    async def _wait_for_nodes(self) -> None:
        """Wait until each daemon here sees all the job's nodes up, and one that it joins."""
        for settings in self._plan.daemons:
            async with await _connect_when_ready(settings.socket) as client:
                while True:
                    states = {node.name: node.state for node in await client.nodes()}
                    self._absent = [name for name in self._plan.nodes if states.get(name) != "up"]
                    for name in self._absent:
                        if states.get(name) in ("left", "lost"):
                            raise SetupError(f"node {name} went before the job began: see its log")
                    met = sum(state != "expected" for state in states.values())
                    if not self._absent and met == len(self._plan.nodes):
                        self._absent = [f"the one at {target}" for target in self._plan.joins]
                    if not self._absent:
                        break
                    await trio.sleep(_POLL)

    async def _run_copies(self, client: rml.trio.Client) -> None:
        peers = Peers(self._plan, client, self._fail, self._copies.dismiss)

        async def spread_failure() -> None:
            await self._failed.wait()
            await peers.announce_failure(self._status)

        async with trio.open_nursery() as talk:
            talk.start_soon(peers.listen)
            talk.start_soon(spread_failure)
            await self._copies.run(client, peers)
            with trio.move_on_at(self._leave_by) as self._patience:
                agreed = await peers.finish(lambda: self._status)
                self._status = agreed or self._status  # output may have been lost meanwhile
            self._tolerated = peers.tolerated
            self._over = True
            talk.cancel_scope.cancel()

    async def _mind_daemon(self, daemon: Child) -> None:
        await daemon.ended.wait()
        if not self._over and not self._stopping:
            self._fail(1, daemon.fate())

    async def _handle(self, arriving: AsyncIterator[int]) -> None:
        async for number in arriving:
            if number == signal.SIGCHLD:
                self._processes.reap()
            elif number == keeper.FRONT_DIED:
                self._stop_copies(signal.SIGKILL)
                self._fail(128 + signal.SIGKILL, f"run was killed on {self._settings.node}")
                self._leave_within(limits.LAST_GRACE)
            elif number in keeper.STOPPING:
                self._interrupt(number)
            else:
                self._copies.signal(number)

    def _interrupt(self, number: int) -> None:
        self._stop_copies(number)
        if not self._copies.any_running():  # nobody is there to answer it
            self._fail(128 + number)
        self._leave_within(self._program.grace + limits.EXIT_GRACE)

    def _leave_within(self, seconds: float) -> None:
        self._leave_by = min(self._leave_by, trio.current_time() + seconds)
        self._patience.deadline = self._leave_by
        if self._over:
            self._give_up_on_output()

    def _give_up_on_output(self) -> None:
        """A job that is told to go does not wait for ever on a reader that is stuck."""
        scope = self._writers.cancel_scope
        scope.deadline = min(
            scope.deadline, max(self._leave_by, trio.current_time() + limits.LAST_GRACE)
        )

    def _fail(self, status: int, reason: str | None = None) -> None:
        if self._status or self._over:
            return
        self._status = status
        self._failed.set()
        self._copies.note_failure()
        if reason:
            self._say(reason)
        if not self._stopping:
            self._stop_copies(signal.SIGTERM)

    def _lose_output(self, reason: str) -> None:
        if self._over and not self._status:  # too late to stop anything, but not to tell
            self._status = 1
            self._say(reason)
        self._fail(1, reason)

    def _say(self, text: str) -> None:
        self._writers.start_soon(self._output.say, text)

    def _stop_copies(self, number: int) -> None:
        self._copies.signal(number)
        self._starting.cancel()
        if not self._stopping:
            self._copies.stopping = True
            self._tasks.start_soon(self._kill_copies_later)

    async def _kill_copies_later(self) -> None:
        await trio.sleep(self._program.grace)
        self._copies.signal(signal.SIGKILL)

    async def _stop_daemons(self) -> None:
        self._over = True
        for daemon in self._daemons:
            daemon.signal(signal.SIGTERM)
        drain = 0 if self._status else self._settings.drain_timeout
        with trio.move_on_after(drain + limits.EXIT_GRACE):
            await all_ended(self._daemons)


async def _connect_when_ready(socket: str) -> rml.trio.Client:
    while True:
        with contextlib.suppress(DaemonUnavailable, Timeout):  # which a suspension may cause
            return await rml.trio.connect(socket=socket)
        await trio.sleep(_POLL)


def _allow_descriptors(daemons: int, copies: int) -> None:
    needed = 6 * daemons + 3 * copies + 64
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))
