"""What the blocking and the async channels have in common."""

import weakref

from rml import address, errors
from rml.client.channels.end import End
from rml.client.faces.entries import ReceivingOn, WithSendOn
from rml.client.faces.face import BaseClient


class BaseChannel(WithSendOn):
    """A direct way to one other client. One that is dropped ends, so its requests hold it."""

    __slots__ = ("_receive",)

    def __init__(self, client: BaseClient, peer: str) -> None:
        self._place = address.split(peer, client.node)
        self.peer = "/".join(self._place)
        self._client, self._waiter, self._channels = client, client._waiter, client._engine.channels
        self._run, self._hold = self._waiter.run, self._waiter.hold
        self._number = 0

    def _begin(self, single_copy: bool) -> None:
        self.abort()  # a former attempt
        self._number = next(self._channels.numbers)
        # Before there is anything to end, as an interrupt may come at any point.
        weakref.finalize(self, self._waiter.soon, self._channels.abort, self._number).atexit = False
        begin = self._client._engine.open_channel
        self._end: End = self._waiter.call[begin, self._number, *self._place, bool(single_copy)]

    def _opened(self) -> None:
        line = self._end.line
        assert line is not None
        self._send_over(self._waiter, line)
        self._receive = ReceivingOn(self._waiter, line)
        self._isend, self._irecv, self._probe = line.isend, line.irecv, line.probe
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
        self._waiter.soon(self._channels.abort, self._number)

    def _raise_untold(self) -> None:
        if self._end.untold() is not None:
            raise self._end.fate.tell()


def connect(client: BaseClient, end: End) -> None:
    """Once the ends are introduced."""
    channels, within = client._engine.channels, client._waiter.within
    if end.site is not None and not within(channels.connect, end, None):
        try:
            from rml.client.channels.fabric import Exchange  # only this loads libfabric

            assert channels.poller is not None
            exchange = Exchange(end.site, channels.poller, client._session.shielded)
        except (errors.Error, OSError) as error:
            within(end.break_off, str(error))
        else:
            try:
                within(channels.connect, end, exchange)
            finally:
                within(exchange.close_if_spare)
