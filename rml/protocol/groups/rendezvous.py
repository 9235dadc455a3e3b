"""At the root of the membership tree: the clients that wait for their groups to fill."""

import hashlib
from functools import partial
from typing import NamedTuple

from rml import errors
from rml.fragment.frame import MalformedFrame
from rml.protocol.groups.lobby import Lobby
from rml.protocol.groups.roster import Roster, Terms, hand_down
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.shapes import Natural


class _Applicant(NamedTuple):
    order: int
    address: str
    ticket: int
    terms: Terms
    objection: str | None  # it wants no place, but calls the group off


_Meeting = dict[tuple[Conversation, int], _Applicant]


class Rendezvous:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.lobby = Lobby(network)
        self._tickets: dict[Conversation, dict[int, str]] = {}  # each with its group's name
        self._meetings: dict[str, _Meeting] = {}
        self._claims: dict[tuple[str, int | None], str] = {}  # addresses, by name and rank

    def join(
        self,
        conversation: Conversation,
        ticket: Natural,
        name: str,
        terms: Terms,
        address: str,
        objection: str | None,
    ) -> None:
        twice = (
            ticket in self._tickets.get(conversation, ()) or (conversation, ticket) in self.lobby
        )
        if twice or not address.startswith(f"{conversation.node}/"):
            raise MalformedFrame("a seat was asked for twice, or for another node's client")
        if terms.late:
            self.lobby.enter(conversation, ticket, name, address)
            if not terms.size:
                return
        applicant = _Applicant(terms.order, address, ticket, terms, objection)
        others = self._meetings.get(name, {})
        first = next(iter(others.values()), applicant)
        rival = self._claims.get((name, terms.rank))
        if objection is None and (error := _refusal(name, terms, first, rival)):
            self._refuse(conversation, ticket, error)
            return
        if objection is not None and first.objection is None:
            for asker, asked in list(others):
                self._refuse(asker, asked, _called_off(name, applicant))
                self._leave_meeting(asker, asked)
        meeting = self._meetings.setdefault(name, {})
        meeting[conversation, ticket] = applicant
        self._tickets.setdefault(conversation, {})[ticket] = name
        conversation.parties[self] = partial(self._unjoin_all, conversation)
        if terms.rank is not None:
            self._claims[name, terms.rank] = address
        if len(meeting) == terms.size:
            self._form(name, dict(meeting))

    def _refuse(self, conversation: Conversation, ticket: int, error: Exception) -> None:
        if (conversation, ticket) in self.lobby:
            self.lobby.refuse_unless_formed((conversation, ticket), error)
        else:
            conversation.call(Call.UNFIT, ticket, errors.to_wire(error))

    def unjoin(self, conversation: Conversation, ticket: Natural) -> None:
        self.lobby.leave(conversation, ticket)
        self._leave_meeting(conversation, ticket)

    def _leave_meeting(self, conversation: Conversation, ticket: int) -> None:
        tickets = self._tickets.get(conversation, {})
        name = tickets.pop(ticket, None)
        if name is None:
            return
        applicant = self._meetings[name].pop((conversation, ticket))
        self._claims.pop((name, applicant.terms.rank), None)
        if not self._meetings[name]:
            del self._meetings[name]
        if not tickets:
            del self._tickets[conversation]
            conversation.parties.pop(self, None)

    def _unjoin_all(self, conversation: Conversation, error: errors.DeliveryError) -> None:
        for ticket in list(self._tickets[conversation]):
            self.unjoin(conversation, ticket)

    def _form(self, name: str, meeting: _Meeting) -> None:
        by_node: dict[str, list[_Applicant]] = {}
        for (conversation, ticket), applicant in meeting.items():
            by_node.setdefault(conversation.node, []).append(applicant)
            self.unjoin(conversation, ticket)
        nodes = sorted(by_node, key=lambda node: min(by_node[node]))
        ranked = [applicant for node in nodes for applicant in sorted(by_node[node])]
        ranked.sort(key=lambda applicant: applicant.terms.rank or 0)
        lives = [self._network.membership.get(node) for node in nodes]
        # Two roots that form the same group during a hand-over give it the same number.
        identity = (name, ranked, [life and life.ident for life in lives])
        digest = hashlib.blake2b(repr(identity).encode(), digest_size=7).digest()
        roster = Roster(
            int.from_bytes(digest, "little") << 1,
            [applicant.address for applicant in ranked],
            [applicant.ticket for applicant in ranked],
            nodes,
            [life.incarnation if life else 0 for life in lives],
            [life.ident if life else b"" for life in lives],
            ranked[0].terms.direct,
        )
        hand_down(self._network, roster, [0], None, partial(_handed_down, name, meeting))


def _handed_down(name: str, meeting: _Meeting, reached_all: bool) -> None:
    """A node that the roster missed may be alive, and still count on its tickets."""
    if not reached_all:
        error = errors.PeerLost(f"group {name!r} broke as it formed: a node was out of reach")
        for conversation, ticket in meeting:
            conversation.call(Call.UNFIT, ticket, errors.to_wire(error))


def _refusal(name: str, terms: Terms, first: _Applicant, rival: str | None) -> Exception | None:
    if first.objection is not None:
        return _called_off(name, first)
    theirs, forming = first.terms, f"group {name!r} is being formed with"
    if terms.size != theirs.size:
        return ValueError(f"{forming} {theirs.size} members, not {terms.size}")
    if terms.direct != theirs.direct:
        return ValueError(f"{forming} direct={theirs.direct}; all members must say the same")
    if (terms.rank is None) != (theirs.rank is None):
        return ValueError(f"{forming} rank={theirs.rank}; all members ask for a rank, or none")
    if rival is not None:
        return ValueError(f"{forming} {rival} as rank {terms.rank}")
    return None


def _called_off(name: str, by: _Applicant) -> Exception:
    return errors.PeerLost(f"group {name!r} cannot form: {by.objection}", by.address)
