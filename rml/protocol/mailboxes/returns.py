"""Putting what a client had taken, and given to no caller, back in its place in the mailbox.

Such mail has an account of its own, so it keeps no other mail out.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import groupby
from operator import itemgetter

from rml import limits
from rml.formats import records
from rml.formats.returns import Return
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.credit import Account
from rml.protocol.mailboxes.mail import Entry, Feed, Origin, Parcel

Numbered = tuple[int, Entry]


def entry_for(back: Return, feed: Feed, account: Account) -> Entry | None:
    """None if there is no room. A large one is a stream, as all together may not fit the arena."""
    size, origin = len(back.data), Origin(back.source, records.MAIL, account)
    cost = size + (limits.BATCH_OVERHEAD if size <= limits.EAGER_LIMIT else limits.PARCEL_OVERHEAD)
    if not account.take_if_free(cost):
        return None
    if size <= limits.EAGER_LIMIT:
        entry = Entry(origin, 1, records.encode(back.tag, back.data), cost)
    else:
        parcel = Parcel(back.tag, size, feed)
        parcel.saved, parcel.asked = memoryview(back.data), size
        parcel.ahead.extend(_pieces(parcel.saved))
        entry = Entry(origin, 1, b"", cost, parcel)
    if back.missed:
        entry.follow_gap(back.missed)
    return entry


def rewind(entry: Entry, back: Return | None, account: Account) -> bool:
    """Makes a stream that has begun to move start again for the next client, if it can."""
    parcel = entry.parcel
    assert parcel is not None
    if back is not None and len(parcel.saved) < parcel.consumed:
        parcel.saved = memoryview(back.data)
    cost = max(parcel.asked, entry.cost)
    if len(parcel.saved) < parcel.consumed or not account.take_if_free(cost - entry.cost):
        return False
    entry.origin = copy(entry.origin)
    entry.origin.account, entry.cost = account, cost
    parcel.ahead.extendleft(reversed([*_pieces(parcel.saved[: parcel.consumed]), *parcel.pieces]))
    parcel.pieces = []
    parcel.forwarded = parcel.consumed = 0
    return True


def _pieces(view: memoryview) -> Iterator[Piece]:
    return (Piece(view[at : at + limits.PIECE]) for at in range(0, len(view), limits.PIECE))


def weave(shown: Iterable[Numbered], returned: list[Numbered]) -> list[Entry]:
    """All in the order in which they were shown."""
    numbers, woven = sorted(number for number, _ in returned), list(returned)
    for first, entry in shown:
        straddles = bisect(numbers, first) < bisect(numbers, first + entry.count - 1)
        woven += (straddles and _cut(first, entry, numbers)) or [(first, entry)]
    # The sort is stable, so a returned first message stays before the rest of its batch.
    return [entry for _, entry in sorted(woven, key=itemgetter(0))]


def _cut(first: int, entry: Entry, numbers: list[int]) -> list[Numbered]:
    """The runs of a batch's remaining messages between those that come back."""
    found = zip(entry.offsets or range(entry.count), records.split(entry.data), strict=False)
    left = [(first + at, record) for at, record in found if not (entry.gone and entry.gone[at])]
    parts = []
    for _, members in groupby(left, key=lambda each: bisect(numbers, each[0])):
        run = list(members)
        data = b"".join(map(itemgetter(1), run))
        parts.append((run[0][0], Entry(entry.origin, len(run), data, len(data))))
    if parts:
        parts[-1][1].cost += entry.cost - sum(part.cost for _, part in parts)
    return parts
