"""Sends from a client's regions. The daemon takes the client's part: it copies a piece whenever the
route has room for one, so the message moves on while the client computes."""

from collections import OrderedDict
from collections.abc import Callable

from rml import limits
from rml.formats.notes import Notice
from rml.protocol.flows.offers import Pages, Staged
from rml.protocol.flows.outflow import Outflow
from rml.protocol.timers import Timers

_COPIED = Notice.COPIED  # an enum's members are slow to look up


class Copies:
    """The memory that one client's copies take. It has the bound of the client's own staging."""

    def __init__(self, timers: Timers) -> None:
        self.size = 0
        self.sends = 0  # unfinished
        self.waiting: dict[Callable[[], None], None] = {}
        self._timers = timers

    def give_back(self, size: int) -> None:
        self.size -= size
        while self.waiting:
            self._timers.soon(self.waiting.popitem()[0])


class _Copy(Pages):
    def __init__(self, copies: Copies, original: memoryview) -> None:
        super().__init__(bytes(original), 0)
        self._copies = copies
        copies.size += len(original)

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
            size = min(len(send.memory) - send.copied, limits.PIECE)
            if not send.begun:
                send.begun = True
                flow.begin(send.tag, len(send.memory))
            elif not size:
                self._finish(serial)
            elif flow.accepted + size > self._reach():
                return
            elif self._copies.size + size > limits.STAGING_AREA:
                self._copies.waiting[self.advance] = None
                return
            else:
                copy = _Copy(self._copies, send.memory[send.copied : send.copied + size])
                send.copied += size
                flow.piece(Staged(copy, 0, size))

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
