"""A node's mailboxes, by name. One lasts for as long as it has a client, a sender or mail."""

from collections.abc import Callable, Sequence

from rml import address
from rml.formats.returns import Return
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.mailboxes.purge import Purge
from rml.protocol.mailboxes.search import Search
from rml.protocol.mailboxes.sides import Reader
from rml.protocol.mailboxes.store import Store
from rml.protocol.timers import Alarm

HOUSEKEEPING = 1.0  # seconds between looks at mailboxes that nothing else calls attention to


class Mailboxes(dict[str, Mailbox]):
    def __init__(self, store: Store) -> None:
        self.store = store
        self.searches: dict[Mailbox, Search] = {}  # of those with a client
        self._in_use: dict[Mailbox, None] = {}  # with a client, and with mail or senders lately
        self._housekeeping = Alarm(store.timers, self._keep_house)

    def open(self, name: str) -> Mailbox:
        if name not in self:
            self[name] = Mailbox(self.store, name)
        return self[name]

    def attach(self, mailbox: Mailbox, reader: Reader, keep: bool) -> None:
        self.searches[mailbox] = Search(mailbox, reader, self.store.timers)
        mailbox.attach(reader, keep)
        self.keep_an_eye_on(mailbox)

    def detach(self, mailbox: Mailbox, returns: Sequence[Return]) -> None:
        self.searches.pop(mailbox).end()
        mailbox.detach(returns)
        self._in_use.pop(mailbox, None)

    def purge(
        self, name: str, tag: int | None, source: address.Pattern, done: Callable[[int], None]
    ) -> None:
        def purged(count: int) -> None:
            self.tidy(mailbox)
            done(count)

        if name in self:
            mailbox = self[name]
            Purge(mailbox, self.store.timers, tag, source, purged)
        else:
            done(0)

    def clear_out(self, mailbox: Mailbox) -> None:
        """Its mail has ended with its client, so the name's next holder must see none of it."""

        def cleared(count: int) -> None:
            mailbox.clearings -= 1
            mailbox.dropped(count, "ended with its client")
            mailbox.show_waiting()
            self.tidy(mailbox)

        mailbox.clearings += 1
        Purge(mailbox, self.store.timers, None, (None, None), cleared, clearing=True)

    def tidy(self, mailbox: Mailbox) -> None:
        unused = mailbox.reader is None and not mailbox.senders and not mailbox.holds_mail
        if unused and self.get(mailbox.name) is mailbox:
            del self[mailbox.name]
            mailbox.accounts.clear()  # they know it, and a busy daemon seldom collects cycles

    def keep_an_eye_on(self, mailbox: Mailbox) -> None:
        if mailbox.reader is not None:
            self._in_use[mailbox] = None
            self._housekeeping.within(HOUSEKEEPING)

    def reap(self) -> None:
        for mailbox in list(self._in_use):
            mailbox.reap()

    def _keep_house(self) -> None:
        self.reap()
        for mailbox in list(self._in_use):
            assert mailbox.reader is not None
            mailbox.reader.arena.trim()
            mailbox.show_waiting()
            if not (mailbox.senders or mailbox.holds_mail or mailbox.reader.arena.touched):
                del self._in_use[mailbox]
        if self._in_use:
            self._housekeeping.within(HOUSEKEEPING)
