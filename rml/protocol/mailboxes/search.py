"""Getting a receive its message when the mailbox has no room.

The client says what it waits for, and the daemons of the senders that wait say whether they have
that, and how much lies before it. Then one sender at a time may overdraw the mailbox.
"""

from collections.abc import Iterable
from math import inf

from rml import limits
from rml.address import Key, Pattern
from rml.formats import records
from rml.formats.notes import Notice
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.mailboxes.sides import Reader, Sender
from rml.protocol.timers import Alarm, Timers


class Search:
    def __init__(self, mailbox: Mailbox, reader: Reader, timers: Timers) -> None:
        self.held_up: dict[Sender, None] = {}  # and those that were, until the next look
        self._mailbox = mailbox
        mailbox.landed = 0
        self._reader = reader
        self._timers = timers
        self._moving = True  # room will come by itself, once large messages are in
        self._asking = False
        self._wants: dict[Pattern, set[int | None]] = {}
        self._keys = 0
        self._round = 0  # what was found before the last overdraft may be needed no more
        self._passing: Sender | None = None
        self._passed_at = -inf
        self._look = Alarm(timers, self._look_again)
        self._begin = Alarm(timers, self._ask_client)
        for sender in mailbox.senders:
            self.note(sender)

    def note(self, sender: Sender) -> None:
        """It has to wait."""
        if sender.origin.lane not in records.FLEETING:
            self.held_up[sender] = None
            self._look.within(limits.JAM_TIME)
            self.stored(sender)
            self.stir()

    def stored(self, sender: Sender) -> None:
        if sender is self._passing:
            self._passing = None
            self.stir()

    def stir(self) -> None:
        if self.held_up and not self._asking and self._reader.waits_for(records.MAIL):
            self._begin.within(0)

    def _look_again(self) -> None:
        self._moving, self._mailbox.landed = self._mailbox.landed >= limits.SLOW_BYTES, 0
        self.held_up = {sender: None for sender in self.held_up if sender.need is not None}
        if self.held_up:
            self._look.within(limits.JAM_TIME)
            self.stir()
        else:
            self._moving = True

    def _jammed(self) -> Iterable[Sender]:
        self._mailbox.reap()
        passing = self._passing and self._timers.now - self._passed_at < limits.JAM_TIME
        held = self._mailbox.held()
        for sender in () if passing else list(self.held_up):
            need, account = sender.need, sender.origin.account
            if need is not None and (held + need > account.limit or not self._moving):
                yield sender

    def _ask_client(self) -> None:
        if not self._asking and any(self._jammed()):
            self._asking = True
            self._mailbox.after_mail(self._tell_client)

    def _tell_client(self) -> None:
        self._reader.notify(Notice.WANTS)

    def wants(self, keys: list[Key], more: bool) -> None:
        """The client's answer, which comes in parts."""
        self._keys += len(keys)
        if not self._asking or self._keys > limits.REQUESTS:
            raise ValueError("it says what it waits for out of turn")
        for tag, node, name in keys:
            self._wants.setdefault((node, name), set()).add(tag)
        if more:
            return
        wants, self._wants, self._keys, self._asking = self._wants, {}, 0, False
        for sender in self._jammed():
            node, _, name = sender.origin.address.partition("/")
            patterns = (None, None), (node, None), (None, name), (node, name)
            if tags := set().union(*(wants.get(pattern, ()) for pattern in patterns)):
                named = [tag for tag in tags if tag is not None]
                sender.seek(self._round, None if None in tags else named)
            if self._passing is sender:
                return

    def found(self, sender: Sender, round_: int, ahead: int, need: int) -> None:
        if round_ == self._round and sender.origin.account.may_overdraw(ahead, need):
            self._round += 1
            self.held_up.pop(sender, None)  # to the back, if it has to wait again
            self._passing, self._passed_at = sender, self._timers.now
            sender.overdraw(need)

    def end(self) -> None:
        self._look.cancel()
        self._begin.cancel()
