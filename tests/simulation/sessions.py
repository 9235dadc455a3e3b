"""A simulated host's real sessions: shared segments, rings and doorbells, in simulated time.

Either end sleeps whenever it has nothing to do, and wakes a random while after its socket turns
readable. So a doorbell that is never rung shows as mail that is stuck.
"""

import select
import socket
from functools import partial
from types import SimpleNamespace

from rml.client.core.session import Session
from rml.client.engine import Engine
from rml.daemon.sessions.clients import Clients
from tests.support.raw_client import welcomed


class _Socket(socket.socket):
    """A world is dropped as it stands, with its clients attached."""

    __del__ = socket.socket.close


class Sessions:
    """Stands in for the daemon's progress loop."""

    def __init__(self, host):
        self._host, self._world = host, host.world
        welcome = {"node": host.name, "providers": [], "known_providers": [], "hot_window": 0}
        welcome["peer_timeout"] = host.node.network.peer_timeout
        self._clients = Clients(
            host.node,
            self,
            SimpleNamespace(now=lambda: host.daemon.now),
            most=100,
            mailbox_limit=host.world.bounds.mailbox,
            welcome={**welcome, "message_limit": host.world.bounds.message},
        )
        self.by_name = self._clients.sessions
        self._arenas, self._stagings = [], []
        self._poll = select.poll()
        self._sleepers = {}  # by descriptor, in the order of attaching: who wakes when it is ready
        self._waking = set()
        self._hot = {}

    def attach(self, name, wake):
        """The engine of a new client, for which `wake` is called at each doorbell."""
        ours, theirs = (_Socket(fileno=end.detach()) for end in socket.socketpair())
        ours.setblocking(False)
        theirs.setblocking(False)
        self._host.run(self._clients.attach, theirs, name, True)
        welcome, shared = welcomed(ours)
        self._arenas.append(self.by_name[welcome["name"]].reader.arena)
        self._stagings.append(self.by_name[welcome["name"]]._requests._staging)
        self._sleep_on(ours.fileno(), wake)
        return Engine(Session(ours, shared, welcome, "a simulated socket", True))

    def holdings(self):
        return {
            "sessions": self.by_name,
            "pieces": any(arena.held for arena in self._arenas),
            "staged pieces": any(staging.holds for staging in self._stagings),
        }

    def work(self):
        """The daemon's turn. It ends with every client's bell armed."""
        while self._hot:
            source = next(iter(self._hot))
            if source.arm():
                del self._hot[source]
            else:
                source.bell.seen = source.bell.count()
                source.work()

    def look(self):
        """After either end has been at work."""
        ready = dict(self._poll.poll(0))
        for fd, wake in self._sleepers.items() if ready else ():
            if fd in ready and wake not in self._waking:
                self._waking.add(wake)
                self._world.after(self._world.random.expovariate(2000), self._wake, wake)

    def _sleep_on(self, fd, wake):
        self._poll.register(fd, select.POLLIN)
        self._sleepers[fd] = wake

    def _wake(self, wake):
        if self._host.daemon.paused_at is not None:
            self._host.daemon.run(self._wake, wake)
            return
        self._waking.remove(wake)
        if self._host.running and wake in self._sleepers.values():
            wake()

    # What a session asks of the loop.

    def add(self, fd, handler):
        self._sleep_on(fd, partial(self._host.run, handler))

    def remove(self, fd):
        self._poll.unregister(fd)
        del self._sleepers[fd]

    def heat(self, source):
        self._hot[source] = None

    def drop(self, source):
        self._hot.pop(source, None)

    def stir(self):
        """`Host.run` does that."""

    def expect_more(self, more_came):
        """Mail gathers anyway, as the daemon wakes late."""
