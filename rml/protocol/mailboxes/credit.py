"""Who may use the room in a mailbox.

Room is promised before mail travels, so mail that arrives always fits. Senders that must wait
are served in turn. While any waits, nobody gets credit in advance, idle credit is recalled, and
the room of slow senders goes to the others.
"""

from collections import OrderedDict
from itertools import islice
from typing import Protocol

from rml import limits
from rml.limits import BATCH_OVERHEAD, MAILBOX_FLOOR, MAILBOX_OVERHEAD
from rml.protocol.timers import Alarm, Timers

REVIEW_INTERVAL = 0.05  # seconds between looks at accounts on which senders wait
_REVIEWED_IN_VAIN = 128  # accounts of each kind in one look, so that its cost is bounded
_PASSED_OVER = 16  # senders that do not fit, behind which only a review looks for one that does


class Holder(Protocol):
    def granted(self, amount: int) -> None: ...
    def recall(self) -> None: ...
    def hurry(self) -> None: ...


class Pool:
    """The room that a daemon's mailboxes share."""

    def __init__(self, timers: Timers, limit: int) -> None:
        self.limit = limit
        self.unattended_limit = limit // 2
        self.used = 0
        self.unattended = 0
        self.orphaned = 0  # of that, what clients left behind; the living get as much again
        self.aside = 0  # not in `used`: what slow senders have brought or may bring without room
        self.unfinished: dict[Holder, Account] = {}  # these hold room for a large message
        self.is_short = False  # since the last review, an account has waited for the pool's room
        self.timers = timers
        # Accounts on which senders wait, in turn; those with a client are under True.
        self.starved: dict[bool, OrderedDict[Account, None]] = {
            attended: OrderedDict() for attended in (True, False)
        }
        self.lending: dict[Account, None] = {}  # accounts with credit out in advance
        self.being_read: dict[Account, None] = {}  # accounts with a client, and room in use
        self.review = Alarm(timers, self._review)

    def _review(self) -> None:
        for account in list(self.being_read):
            account.reap()
        was_short, self.is_short = self.is_short, False
        for holder, account in list(self.unfinished.items()):
            if was_short or account.waiting:
                holder.hurry()
        for starved in self.starved.values():
            in_vain = 0
            while in_vain < min(len(starved), _REVIEWED_IN_VAIN):
                account = next(iter(starved))
                starved.move_to_end(account)
                account.review()
                in_vain += account in starved


class Account:
    """One lane of one mailbox."""

    def __init__(self, pool: Pool, limit: int, owner: "Owner") -> None:
        self.limit = limit
        self.used = 0  # held or promised
        self.stuck = 0  # of that, to slow senders who could not be made to give it up
        self.attended = False
        self.holders: dict[Holder, None] = {}
        self.stalled_since: float | None = None
        self.pool = pool
        self._owner = owner
        self._waiters: OrderedDict[Holder, int] = OrderedDict()
        self._orphaned = 0
        self._overtaken = 0  # bytes that went ahead of the first waiter
        self._released = self._serving = False

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def attend(self, attended: bool) -> None:
        used = self.used
        self._charge(-used)
        if self._waiters:
            self.pool.starved[self.attended].pop(self, None)
        left_behind, self.attended = self.attended and not attended, attended
        self._charge(used)
        if left_behind:
            self._orphaned = used
            self.pool.orphaned += used
        self.serve()

    def _charge(self, amount: int) -> None:
        before, self.used = self.used, self.used + amount
        if self.used and not before:
            amount += MAILBOX_OVERHEAD
            if self.attended:
                self.pool.being_read[self] = None
        elif before and not self.used:
            amount -= MAILBOX_OVERHEAD
            self.pool.being_read.pop(self, None)
        self.pool.used += amount
        if not self.attended:
            self.pool.unattended += amount
            if self._orphaned > self.used:
                self.pool.orphaned -= self._orphaned - self.used
                self._orphaned = self.used

    def reap(self) -> None:
        self._owner.reap()

    def release(self, amount: int) -> None:
        self._charge(-amount)
        self._released = True
        if self._waiters:
            self.serve()

    def _pool_room(self) -> int:
        pool = self.pool
        excused = min(pool.orphaned, pool.limit)
        room = pool.limit - pool.used + excused
        if not self.attended:
            room = min(room, pool.unattended_limit - pool.unattended + excused)
        return room - (0 if self.used else MAILBOX_OVERHEAD)

    def _fits(self, need: int) -> bool:
        used = self.used - self.stuck * (need <= MAILBOX_FLOOR)
        if used + need > self.limit:
            return False
        if need <= self._pool_room():
            return True
        if self.attended and used + need <= MAILBOX_FLOOR:
            return True
        # A client that waits for mail gets a large message too, from one mailbox's worth extra.
        blameless = used <= MAILBOX_FLOOR or self.pool.orphaned > self.pool.limit
        fits_extra = blameless and need <= self._pool_room() + self.limit
        return fits_extra and self._owner.hungry(self)

    def may_overdraw(self, ahead: int, need: int) -> bool:
        """For a message that a receive waits for, or the first of the `ahead` bytes before it.

        Room for the message itself is kept apart, so that what lies before others cannot use it."""
        spare, pool = limits.spare_room(self.limit), self.pool
        if ahead:
            return max(ahead, need) <= spare + min(self.limit - self.used, self._pool_room())
        in_all = need <= MAILBOX_FLOOR or pool.used + need <= 2 * pool.limit + spare + self.limit
        return in_all and self.used - self.stuck + need <= limits.overdrawn(self.limit)

    def overdraw(self, holder: Holder, amount: int) -> None:
        """In place of what `holder` has asked for."""
        self._charge(amount)
        self.withdraw(holder)

    def take_if_free(self, amount: int) -> bool:
        """For mail that is here already, and so cannot wait."""
        free = self.pool.used + amount <= self.pool.limit + limits.MIB  # and the overheads
        self._charge(amount * free)
        return free

    def need_of(self, holder: Holder) -> int | None:
        return self._waiters.get(holder)

    def advance(self, holder: Holder, wanted: int) -> int:
        """Credit in advance: a part of `wanted`, if there is plenty of room."""
        if self._waiters:
            return 0
        self._owner.reap()
        room = min(self.limit - self.used, self._pool_room())
        amount = min(wanted, room // (8 + 2 * len(self.holders)))
        if amount < BATCH_OVERHEAD:
            return 0
        self._charge(amount)
        self.lend(holder)
        return amount

    def lend(self, holder: Holder) -> None:
        """Notes that `holder` has credit that can be recalled."""
        self.holders[holder] = self.pool.lending[self] = None

    def request(self, holder: Holder, need: int) -> None:
        """`holder.granted` is called once `need` fits."""
        self._waiters[holder] = need
        self._owner.reap()
        self.serve()

    def withdraw(self, holder: Holder) -> None:
        if self._waiters.pop(holder, None) is not None:
            self.serve()

    def forget(self, holder: Holder) -> None:
        self.holders.pop(holder, None)
        if not self.holders:
            self.pool.lending.pop(self, None)
        self.withdraw(holder)

    def serve(self, thoroughly: bool = False) -> None:
        if self._serving:
            return
        self._serving = True
        self._grant_what_fits(thoroughly)
        if self._waiters and self._owner.compact():
            self._grant_what_fits(thoroughly)
        self._serving = False
        pool = self.pool
        if self._waiters:
            self._recall()
            pool.starved[self.attended][self] = None
            pool.review.within(REVIEW_INTERVAL)
            if self.stalled_since is None:
                self.stalled_since = pool.timers.now
                self._owner.wanted(self)
        elif self.stalled_since is not None:
            pool.starved[self.attended].pop(self, None)
            self.stalled_since = None
            self._owner.wanted(self)

    def _grant_what_fits(self, thoroughly: bool) -> None:
        waiters = self._waiters
        while waiters:
            holder, need = next(iter(waiters.items()))
            if not self._fits(need):
                break
            self._overtaken = 0
            self._grant(holder, need)
        # Smaller mail may pass a large message that does not fit, but not for ever.
        for holder, need in list(islice(waiters.items(), 1, None if thoroughly else _PASSED_OVER)):
            if self._overtaken >= self.limit // 16:
                break
            if holder in waiters and self._fits(need):
                self._overtaken += need
                self._grant(holder, need)

    def _grant(self, holder: Holder, need: int) -> None:
        if self.stalled_since is not None:
            self.stalled_since = self.pool.timers.now
        del self._waiters[holder]
        self._charge(need)
        holder.granted(need)

    def _recall(self) -> None:
        pool = self.pool
        pool_is_short = self.used + next(iter(self._waiters.values())) <= self.limit
        pool.is_short |= pool_is_short
        for account in list(pool.lending) if pool_is_short else [self]:
            pool.lending.pop(account, None)
            holders, account.holders = account.holders, {}
            for holder in holders:
                holder.recall()

    def review(self) -> None:
        if not self._released:
            self._overtaken = 0  # the reader may be waiting for the very mail that we hold back
        self._released = False
        self.serve(True)
        self._owner.reviewed(self)


class Owner(Protocol):
    """The mailbox, as its accounts see it."""

    def hungry(self, account: Account) -> bool: ...
    def reap(self) -> None: ...
    def compact(self) -> bool: ...
    def wanted(self, account: Account) -> None: ...
    def reviewed(self, account: Account) -> None: ...
