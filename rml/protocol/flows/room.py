"""The room that one flow holds in its mailbox: its sender's credit, and what is reserved for mail
on its way. A large message is allowed in steps, so that a slow one can give its room up."""

from rml import limits
from rml.fragment.frame import MalformedFrame
from rml.limits import MOST_CREDIT, PARCEL_OVERHEAD, ROUTE_WINDOW
from rml.protocol.flows.brake import Brake
from rml.protocol.flows.reassembly import Reassembly
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.mailboxes.credit import Account
from rml.protocol.mailboxes.mail import Parcel
from rml.protocol.mailboxes.mailbox import Mailbox

_FIRST_ADVANCE = 4 * limits.KIB
_GRANT, _RECALL, _ALLOW = Call.GRANT, Call.RECALL, Call.ALLOW  # slow to look up in their enum


class Room:
    def __init__(
        self, mailbox: Mailbox, account: Account, conversation: Conversation, flow: int
    ) -> None:
        self.credit = 0  # the sender's, as far as we know
        self.appetite = 0  # how much it should hold
        self.reserved = 0  # for mail that is on its way, or is not in its turn yet
        self.arriving: Reassembly | None = None
        self._account = account
        self._pool = account.pool
        self._conversation = conversation
        self._flow = flow
        self._brake = Brake(account.pool.timers, mailbox, self._let_begin)
        self._unbegun: Reassembly | None = None  # it has its room, and is braked

    def spend(self, cost: int) -> None:
        if cost > self.credit:
            raise MalformedFrame("mail came without credit")
        self.credit -= cost

    def advance(self, need: int) -> int:
        first = not self.appetite
        wanted = _FIRST_ADVANCE if first else min(4 * max(self.appetite, need), MOST_CREDIT)
        amount = self._account.advance(self, wanted - self.credit)
        self.credit += amount
        self.appetite = max(self.credit, 1)
        return amount

    def give_back(self, credit: int) -> None:
        self.spend(credit)
        self._account.release(credit)

    def overdraw(self, amount: int) -> None:
        self._account.overdraw(self, amount)
        self.granted(amount)

    def granted(self, amount: int) -> None:
        arriving = self.arriving
        if arriving is not None and not arriving.cost and not arriving.parcel.streamed:
            self._reserve(arriving, amount)
            if arriving.left == arriving.parcel.size and not arriving.allowed:
                self._unbegun = arriving
                self._let_begin()
            else:
                self._allow_ahead(arriving)
            spendable = 0
        else:
            self.credit += amount
            self._account.lend(self)
            spendable = amount
        if spendable := spendable + self.advance(amount):
            self._conversation.tell(_GRANT, self._flow, (spendable,), None)

    def recall(self) -> None:
        if self.credit:
            self.appetite = 1
            self._conversation.tell(_RECALL, self._flow, (), None)

    def close(self) -> None:
        self._brake.cancel()
        if arriving := self.end_arrival():
            arriving.release()
        self._account.forget(self)
        self._account.release(self.credit + self.reserved)

    # A large message.

    def begin(self, arriving: Reassembly, paid: bool, returned: int) -> None:
        self._account.withdraw(self)
        self.give_back(returned)
        self.arriving, parcel = arriving, arriving.parcel
        if paid:
            self.spend(parcel.size + PARCEL_OVERHEAD)
            self._reserve(arriving, parcel.size + PARCEL_OVERHEAD)
            arriving.allowed = parcel.size
        elif not parcel.streamed:
            self._account.request(self, self._cost(parcel))

    def _cost(self, parcel: Parcel) -> int:
        return min(parcel.size + PARCEL_OVERHEAD, max(self._account.limit, parcel.size))

    def _reserve(self, arriving: Reassembly, cost: int) -> None:
        self._end_aside(arriving)
        arriving.cost, arriving.timed = cost, (self._pool.timers.now, arriving.left)
        self.reserved += cost
        if arriving is self.arriving:
            self._pool.unfinished[self] = self._account

    def allow(self, parcel: Parcel, size: int) -> None:
        if self.arriving is not None and self.arriving.parcel is parcel:
            self.arriving.allowed += size
            self._conversation.tell(_ALLOW, self._flow, (self.arriving.serial, size), None)

    def _let_begin(self) -> None:
        """The client may be copying one message out while the next comes in."""
        arriving = self._unbegun
        if arriving is not None and not self._brake.holds(arriving.left, 2 * arriving.left):
            self._unbegun = None
            self._allow_ahead(arriving)

    def _allow_ahead(self, arriving: Reassembly) -> None:
        lead = ROUTE_WINDOW * (1 if arriving.left == arriving.parcel.size else 2)
        more = min(lead, arriving.left) - arriving.allowed
        if more > 0 and (more >= lead // 2 or arriving.left <= lead):
            self.allow(arriving.parcel, more)

    def make_way(self, arriving: Reassembly) -> bool:
        """A piece has come: sees to room for the next, or for the whole. True if it had to ask."""
        cost = self._cost(arriving.parcel)
        if not arriving.left:
            self.end_arrival()
            if not (arriving.cost or arriving.parcel.streamed):
                self._reserve(arriving, cost)
                self._account.overdraw(self, cost)
        elif arriving.cost:
            self._allow_ahead(arriving)
        elif arriving.aside and self._account.need_of(self) is None:
            self._account.request(self, cost)
            return True
        return False

    def hurry(self) -> None:
        """Others wait for room."""
        arriving, pool = self.arriving, self._pool
        if arriving is None or arriving is self._unbegun:
            return
        if not arriving.cost or not arriving.slow(pool.timers.now):
            return
        aside = arriving.parcel.size - arriving.left + arriving.allowed
        try:
            arriving.leave_arena()
        except MemoryError:
            return
        self._end_aside(arriving)
        if pool.aside + aside > pool.limit // 2:
            arriving.stuck = arriving.cost
            self._account.stuck += arriving.stuck
            return
        del pool.unfinished[self]
        pool.aside += aside
        arriving.aside = aside
        self.release(arriving)

    def release(self, arriving: Reassembly) -> None:
        cost, arriving.cost = arriving.cost, 0
        self.reserved -= cost
        self._account.release(cost)

    def _end_aside(self, arriving: Reassembly) -> None:
        self._pool.aside -= arriving.aside
        self._account.stuck -= arriving.stuck
        arriving.aside = arriving.stuck = 0

    def end_arrival(self) -> Reassembly | None:
        arriving, self.arriving, self._unbegun = self.arriving, None, None
        self._pool.unfinished.pop(self, None)
        if arriving is not None:
            self._end_aside(arriving)
        return arriving
