"""Dropping mail from a mailbox a slice at a time, so that a long backlog holds nobody up."""

from collections.abc import Callable

from rml import address, limits
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.timers import Alarm, Timers

_SLICE = 2 * limits.MIB  # of the room that the mail takes
_NEXT_TURN = 1e-6


class Purge:
    """Of what the mailbox holds now. `done` gets the number of messages, often at once."""

    def __init__(
        self,
        mailbox: Mailbox,
        timers: Timers,
        tag: int | None,
        source: address.Pattern,
        done: Callable[[int], None],
        clearing: bool = False,
    ) -> None:
        self._mailbox = mailbox
        self._match = tag, source
        self._done = done
        self._dropped = 0
        self._clearing = clearing
        self._next = Alarm(timers, self._go_on)
        self._begin()
        self._go_on()

    def _begin(self) -> None:
        self._entries = self._mailbox.entries()
        self._entries.reverse()
        self._detachments = self._mailbox.detachments

    def _go_on(self) -> None:
        # A client's end may cut up entries that it was shown. While clearing, it is shown none.
        if self._detachments != self._mailbox.detachments and not self._clearing:
            self._begin()
        entries, size = [], 0
        while self._entries and size < _SLICE:
            entries.append(self._entries.pop())
            size += min(entries[-1].cost, limits.FRAME_PAYLOAD) + limits.BATCH_OVERHEAD
        self._dropped += self._mailbox.purge(entries, *self._match)
        if self._entries:
            self._next.within(_NEXT_TURN)
        else:
            self._next.cancel()
            self._done(self._dropped)
