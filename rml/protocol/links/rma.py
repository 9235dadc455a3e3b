"""Reading and writing another daemon's memory, and letting it read ours.

RMA is outside replay, and to the provider a dead peer looks like a slow one. So an operation
can be *stranded*: its link has moved or ended, but the provider may still touch the memory.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from rml import errors, limits
from rml.limits import READ_WINDOW
from rml.protocol.links.carrier import Registration
from rml.protocol.links.contacts import Contacts
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.paths import Path
from rml.protocol.timers import Alarm

log = logging.getLogger(__name__)

_RETRY = 0.001  # seconds, when the provider is busy or still connecting
_NEXT_TURN = 1e-6


class Operation:
    """One read or write. A subclass says what follows from it."""

    def __init__(self, rma: "Rma", conversation: Conversation) -> None:
        self.rma = rma
        self.conversation = conversation
        self.stranded = self._started = self._finished = False
        self.rationed = False  # such reads of one conversation share READ_WINDOW
        self.patience = 0.0  # seconds in which it may still finish on a path that its link has left
        self.first_since: float | None = None  # among those of its conversation

    def start(self, path: Path, local: memoryview, key: int, address: int, write: bool) -> None:
        """`local` has to stay valid until `done`."""
        conversation = self.conversation
        self.path, self._rail = path, conversation.rail(path)
        self._local, self._size = local, len(local)
        if self._rail is not None:
            self._ticket = self._rail.load(self._size)
        self._key, self._address = key, address
        self._write = write
        conversation.parties[self] = self._ended
        conversation.on_path[self] = self._moved
        self.rma.submit(self)

    def done(self, ok: bool) -> None:
        """The provider has let go of the memory."""
        raise NotImplementedError

    def given_up(self) -> None:
        """It is stranded, so there is no point in waiting for `done`."""
        raise NotImplementedError

    def attempt(self) -> bool:
        """False if the provider cannot take it now."""
        conversation = self.conversation
        if self.rationed and conversation.reading + self._size > READ_WINDOW * conversation.cards():
            return self._finished
        if not self._finished:
            carrier, to = self.path.carrier, self.path.destination
            move = carrier.write if self._write else carrier.read
            try:
                self._started = move(to, self._local, self._key, self._address, self._end)
            except (errors.Error, OverflowError) as error:  # the peer has named the address
                self._end(str(error))
            if self.rationed and self._started and not self._finished:
                conversation.reading += self._size
        return self._started or self._finished

    def _leave(self) -> None:
        self.conversation.parties.pop(self, None)
        self.conversation.on_path.pop(self, None)
        if self.rationed and self._started and not self.stranded:
            self.conversation.reading -= self._size

    def _end(self, error: str | None) -> None:
        self._finished = True
        self._leave()
        self.rma.made_room()
        if error is None:
            self.conversation.traffic.rma_bytes += self._size
            if self._rail is not None:
                self._rail.receipt(self._ticket)
        else:
            log.warning("RMA with node %s failed: %s", self.conversation.node, error)
        self.done(error is None)

    def _ended(self, error: object) -> None:
        self._strand()

    def _moved(self) -> None:
        if self.conversation.uses(self.path):
            return
        if self._started and self.patience:
            self.strand_within(self.patience)
        else:
            self._strand()

    def strand_within(self, seconds: float) -> None:
        Alarm(self.rma.timers, self._strand).within(seconds)

    def _strand(self) -> None:
        if self._finished or self.stranded:
            return
        if self._started:
            self._leave()
            self.stranded = True
            self.given_up()
        else:
            self._end("its path has gone")


class Rma:
    def __init__(self, contacts: Contacts) -> None:
        self.timers = contacts.shared.timers
        self._contacts = contacts
        self._signals = contacts.shared.signals
        self._refused: dict[Conversation, deque[Operation]] = {}
        self._room_made = False
        self._retry = Alarm(self.timers, self._try_again)
        self._buried: dict[int, object] = {}

    def submit(self, operation: Operation) -> None:
        if operation.conversation in self._refused or not self._try(operation):
            self._refused.setdefault(operation.conversation, deque()).append(operation)
            self._retry.within(_RETRY)

    def _try(self, operation: Operation) -> bool:
        # A provider may take one thing at a time, and a link whose probes never leave takes its
        # peer for dead.
        if self._signals.waiting:
            self._signals.send_first(operation.path)
        return operation.attempt()

    def made_room(self) -> None:
        if self._refused:
            self._room_made = True
            self._retry.within(_NEXT_TURN)

    def _try_again(self) -> None:
        if self._room_made:  # mail that waits gets the first turn at it
            self._room_made = False
            self._retry.within(_NEXT_TURN)
            return
        for conversation, operations in list(self._refused.items()):
            while operations and self._try(operations[0]):
                operations.popleft()
            if not operations:
                del self._refused[conversation]
        if self._refused:
            self._retry.within(_RETRY)

    def lend(self, path: Path, view: memoryview) -> Registration | None:
        """Lets the peer read `view`."""
        try:
            return path.carrier.register(view, "r")
        except errors.Error as error:
            log.warning("a large message goes in frames instead of by RMA: %s", error)
            return None

    def bury(self, view: memoryview, registration: Registration) -> None:
        """Withdraws memory that a peer may still be using. Its addresses stay mapped, until so
        many have piled up that the endpoints are reopened, which ends every operation."""
        registration.close()
        self.keep_mapped(view.obj)

    def keep_mapped(self, memory: object) -> None:
        self._buried[id(memory)] = memory
        if len(self._buried) > limits.BURIED_MAPPINGS:
            self.timers.soon(self._reopen)

    def cut_off(self, cards: Iterable[str], then: Callable[[], None]) -> None:
        """Ends every operation on those cards, also those that peers have begun."""
        carriers = self._contacts.carriers
        waiting = [name for name in cards if name in carriers]

        def reopened(name: str) -> None:
            waiting.remove(name)
            if not waiting:
                then()

        if not waiting:
            then()
        for name in list(waiting):
            carriers[name].when_reopened(partial(reopened, name))
            self._contacts.reopen(carriers[name])

    def _reopen(self) -> None:
        if len(self._buried) > limits.BURIED_MAPPINGS:
            for carrier in self._contacts.carriers.values():
                self._contacts.reopen(carrier)
            buried, self._buried = self._buried, {}
            Alarm(self.timers, buried.clear).within(2 * limits.REOPEN_PAUSE)
