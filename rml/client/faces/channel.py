"""What the blocking and the async channels have in common."""

import weakref
from time import monotonic
from typing import Any

from rml import address, errors
from rml.client.channels.end import End
from rml.client.core import arguments
from rml.client.core.hints import Seconds
from rml.client.faces.face import BaseClient


class BaseChannel:
    """A direct way to one other client. One that is dropped ends, so its requests hold it."""

    __slots__ = "__dict__", "__weakref__", "_receive", "_run", "_send"

    def __init__(self, client: BaseClient, peer: str, single_copy: bool, timeout: Seconds) -> None:
        self._deadline = monotonic() + arguments.seconds(timeout)
        node, name = address.split(peer, client.node)
        self.peer = f"{node}/{name}"
        self._client, self._waiter, self._channels = client, client._waiter, client._engine.channels
        self._run, self._hold = self._waiter.run, self._waiter.hold
        self._end: End = self._waiter.call[client._engine.open_channel, node, name, single_copy]
        self._abort = weakref.finalize(self, self._waiter.soon, self._channels.abort, self._end)
        self._abort.atexit = False

    def _connect(self) -> float:
        """Once the ends are introduced. Gives the time that is left."""
        site, within, connect = self._end.site, self._waiter.within, self._channels.connect
        if site is not None and not within(connect, self._end, None):
            try:
                from rml.client.channels.fabric import Exchange  # only this loads libfabric

                exchange = Exchange(site, self._channels.poller, self._client._session.shielded)
            except (errors.Error, OSError) as error:
                within(self._end.break_off, str(error))
            else:
                within(connect, self._end, exchange)
        return max(self._deadline - monotonic(), 0)

    def _opened(self) -> None:
        line: Any = self._end.line
        self._send, self._receive = line.send, line.receive
        self.provider: str = "memory" if self._end.site is None else self._end.site[0]
        self.sealed = self._end.sealed
        self.single_copy: bool = line.wire.single_copy

    def __repr__(self) -> str:
        ends = f"{self._client.address} to {self.peer}"
        return f"<rml channel from {ends}{', closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        return self._end.closed or self._client.closed

    def abort(self) -> None:
        """Ends it at once. Messages whose sends are done still travel."""
        self._waiter.soon(self._channels.abort, self._end)

    def _raise_untold(self) -> None:
        if self._end.untold() is not None:
            raise self._end.fate.tell()
