"""What daemons answer each other in a regroup. `groups/regrouping/ballots.py` has the rules."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from rml.protocol.shapes import Natural

Seconds = Annotated[float, Meta(ge=0)]
Round = Annotated[int, Meta(ge=0, lt=1 << 62)]
Ballot = tuple[Round, Natural]  # a round, and the place of the node that holds it


class Joiner(NamedTuple):
    address: str
    ticket: Natural
    incarnation: Natural  # of its node
    life: bytes


class Decree(NamedTuple):
    """Who is in the successor."""

    tickets: list[Natural]  # for the new seats, by old rank; 0 for a member that is left out
    joiners: list[Joiner]


class Vote(NamedTuple):
    promised: Ballot  # the vote is in favour if this is the ballot that was asked about
    accepted: Ballot
    decree: Decree | None  # that of `accepted`; only in the answer to a ballot's first half
    living: list[Natural]  # the ranks for which the node speaks


class Standing(NamedTuple):
    """How far a node's members are."""

    version: Natural
    living: list[Natural]  # ranks
    called: list[tuple[Natural, Natural]]  # those that wait in `regroup`: rank and new ticket
    min_size: Natural  # the greatest that they ask for
    patience: Seconds | None  # the least that they have left
    struck: list[Natural]  # ranks on any node that are known not to count
    round: Round  # of its latest promise
    has_accepted: bool
