"""The room that a daemon's mailboxes share, and the count of what has passed through them."""

import logging
from dataclasses import dataclass

from rml import limits
from rml.formats import records
from rml.protocol.mailboxes.credit import Pool
from rml.protocol.timers import Timers

log = logging.getLogger(__name__)

RETURNED = records.ANSWER + 1  # the account of mail that a client has handed back


@dataclass(frozen=True)
class Bounds:
    message: int = limits.MESSAGE_LIMIT
    mailbox: int = limits.MAILBOX_LIMIT
    daemon: int = limits.DAEMON_LIMIT


class Store:
    def __init__(self, timers: Timers, bounds: Bounds) -> None:
        self.timers = timers
        self.bounds = bounds
        self.pool = Pool(timers, bounds.daemon)
        self.returns_pool = Pool(timers, max(bounds.message, bounds.daemon))
        self.messages_delivered = self.messages_dropped = 0
        self._side_pool = Pool(timers, limits.SIDE_POOL)

    def room(self, lane: int) -> tuple[Pool, int]:
        """Where a lane's room comes from, and how much of it one mailbox may have."""
        if lane in (records.MAIL, records.CALL, records.ANSWER):
            return self.pool, self.bounds.mailbox
        if lane == RETURNED:
            return self.returns_pool, self.returns_pool.limit
        return self._side_pool, limits.GROUP_LANE if lane == records.GROUP else limits.NOTE_LANE

    def dropped(self, name: str, count: int, why: str) -> None:
        """With the total, as the log leaves out lines that come too fast."""
        self.messages_dropped += count
        if count:
            log.warning(
                "dropped %d messages that nobody had received: mailbox %s %s (%d dropped in all)",
                *(count, name, why, self.messages_dropped),
            )
