"""Sends from a client's regions. The daemon takes the client's part: it copies a piece whenever the
route has room for one, so the message moves on while the client computes."""

from collections import OrderedDict
from collections.abc import Callable

from rml import limits
from rml.formats.notes import Notice
from rml.formats.pieces import next_piece
from rml.protocol.flows.offers import Pages, Staged
from rml.protocol.flows.outflow import Outflow
from rml.protocol.timers import Alarm, Timers

_SHORT_OF_MEMORY = 0.1  # seconds until the next try
_COPIED = Notice.COPIED  # an enum's members are slow to look up


class Copies:
    """The memory that one client's copies take. It has the bound of the client's own staging."""

    def __init__(self, timers: Timers, take_backs: Callable[[], int]) -> None:
        """The client counts each send whose memory it may write to again, before it says which."""
        self.size = 0
        self.sends = 0  # unfinished
        self._take_backs = take_backs
        self._heard = 0
        self._waiting: OrderedDict[Callable[[], None], None] = OrderedDict()
        self._retry = Alarm(timers, self._serve)

    def make(self, original: memoryview, again: Callable[[], None]) -> "_Copy | None":
        """If there is none to be had now, `again` is called when there may be."""
        if self.size + len(original) <= limits.STAGING_AREA:
            try:
                copy = _Copy(self, original)
            except MemoryError:
                self._retry.within(_SHORT_OF_MEMORY)
            else:
                if self._take_backs() == self._heard:
                    self.size += len(original)
                    return copy
        self._waiting[again] = None
        return None

    def give_back(self, size: int) -> None:
        self.size -= size
        self._stir()

    def hear_take_back(self) -> None:
        self._heard += 1
        self._stir()

    def _stir(self) -> None:
        if self._waiting:
            self._retry.within(0)

    def forget(self, again: Callable[[], None]) -> None:
        self._waiting.pop(again, None)

    def close(self) -> None:
        self._retry.cancel()

    def _serve(self) -> None:
        """In turn, until one has to wait again."""
        while self._waiting:
            again = self._waiting.popitem(last=False)[0]
            again()
            if again in self._waiting:
                return


class _Copy(Pages):
    def __init__(self, copies: Copies, original: memoryview) -> None:
        super().__init__(bytes(original), 0)
        self._copies = copies

    def let_go(self) -> None:
        self._copies.give_back(self.memory.size)


class _Send:
    def __init__(self, tag: int, memory: memoryview) -> None:
        self.tag = tag
        self.memory = memory
        self.begun = False
        self.copied = 0


class Copier:
    def __init__(
        self,
        flow: Outflow,
        copies: Copies,
        reach: Callable[[], int],
        notify: Callable[..., None],
        route: int,
    ) -> None:
        self.sends: OrderedDict[int, _Send] = OrderedDict()  # by serial number
        self._flow = flow
        self._copies = copies
        self._reach = reach
        self._notify = notify
        self._route = route

    def add(self, serial: int, tag: int, memory: memoryview) -> None:
        if serial in self.sends or self._copies.sends >= limits.REQUESTS:
            raise ValueError("it has too many sends under way, or two with one number")
        self.sends[serial] = _Send(tag, memory)
        self._copies.sends += 1
        self.advance()

    def advance(self) -> None:
        """The flow may fail at any step, which ends all the sends."""
        flow = self._flow
        while self.sends:
            serial, send = next(iter(self.sends.items()))
            size = next_piece(len(send.memory) - send.copied)
            if not send.begun:
                send.begun = True
                flow.begin(send.tag, len(send.memory))
            elif not size:
                self._finish(serial)
            elif flow.accepted + size > self._reach():
                return
            elif copy := self._copies.make(send.memory[send.copied :][:size], self.advance):
                send.copied += size
                flow.piece(Staged(copy, 0, size))
            else:
                return

    def _finish(self, serial: int) -> None:
        send = self.sends.pop(serial)
        self._copies.sends -= 1
        self._notify(_COPIED, self._route, serial, send.copied, send.copied == len(send.memory))

    def take_back(self, serial: int) -> None:
        if serial in self.sends:
            begun = self.sends[serial].begun
            self._finish(serial)
            if begun:
                self._flow.abort()
                self.advance()

    def cost_before(self, tags: list[int] | None) -> tuple[int, bool]:
        """As `queue.cost_before`, of the sends that the flow does not know yet."""
        cost, wanted = 0, frozenset(tags or ())
        for send in self.sends.values():
            if not send.begun:
                if tags is None or send.tag in wanted:
                    return cost, True
                cost += len(send.memory) + limits.PARCEL_OVERHEAD
        return cost, False

    def end(self) -> None:
        self._copies.sends -= len(self.sends)
        self.sends.clear()
        self._copies.forget(self.advance)
