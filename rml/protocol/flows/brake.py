"""A flow of large messages waits a moment for the pages that its client is about to free.

Fresh pages cost several times the copy into them. So a flow that outran a busy client, and filled
its mailbox, would only be slower for it. A wait lasts at most about as long as getting the pages
would, and after one in vain there is no other until the client has freed as many.
"""

from collections.abc import Callable
from math import inf

from rml.limits import BRAKING, FRESH_PAGES, LEAST_LEAD
from rml.protocol.mailboxes.arena import Arena
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.timers import Alarm, Timers

_LOOK = 0.0002  # seconds between looks at the client's marks


class Brake:
    def __init__(self, timers: Timers, mailbox: Mailbox, try_again: Callable[[], None]) -> None:
        self._timers = timers
        self._mailbox = mailbox
        self._alarm = Alarm(timers, try_again)
        self._until = inf

    def holds(self, size: int, lead: int) -> bool:
        """Whether so many more bytes should wait, if the client has `lead` to be busy with."""
        reader, now = self._mailbox.reader, self._timers.now
        if reader is None or not self._worth_waiting(reader.arena, size, max(lead, LEAST_LEAD)):
            self._until = inf
            return False
        self._until = min(self._until, now + min(size / FRESH_PAGES, BRAKING))
        if now < self._until:
            self._alarm.within(_LOOK)
            return True
        self._until, reader.arena.overdue = inf, size
        return False

    def _worth_waiting(self, arena: Arena, size: int, lead: int) -> bool:
        if arena.held < lead or arena.overdue:
            return False
        self._mailbox.reap()
        return arena.held >= lead and arena.warm() < size

    def cancel(self) -> None:
        self._alarm.cancel()
