"""Putting what a client had taken, and given to no caller, back in its place in the mailbox.

Such mail has an account of its own, so it keeps no other mail out.
"""

from bisect import bisect
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter, itemgetter

from rml import limits
from rml.formats import batches, records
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
    entry.origin, entry.cost = entry.origin.variant(account, 0), cost
    parcel.ahead.extendleft(reversed([*_pieces(parcel.saved[: parcel.consumed]), *parcel.pieces]))
    parcel.pieces = []
    parcel.forwarded = parcel.consumed = 0
    return True


def _pieces(view: memoryview) -> Iterator[Piece]:
    return (Piece(view[at : at + limits.PIECE]) for at in range(0, len(view), limits.PIECE))


def weave(shown: list[Entry], returned: list[Numbered]) -> list[Entry]:
    """All in the order in which they were shown."""
    numbers = sorted(number for number, _ in returned)
    places = {bisect(shown, number, key=attrgetter("number")) for number in numbers}
    woven, back, done = [], sorted(returned, key=itemgetter(0), reverse=True), 0
    for place in sorted(places):
        woven += shown[done : max(place - 1, 0)]
        near = []
        while back and (place == len(shown) or back[-1][0] < shown[place].number):
            near.append(back.pop())
        if place:
            near += _cut(shown[place - 1], numbers)
        # The sort is stable, so a returned first message stays before the rest of its batch.
        woven += [entry for _, entry in sorted(near, key=itemgetter(0))]
        done = place
    return woven + shown[done:]


def _cut(entry: Entry, numbers: list[int]) -> list[Numbered]:
    """The runs of a batch's remaining messages between those that come back."""
    first, cost = entry.number, entry.cost
    if bisect(numbers, first) == bisect(numbers, first + entry.count - 1):
        return [(first, entry)]
    left = [first + at for run in entry.matching(None) for at in range(*run)]
    entry.compact()
    found, parts = zip(left, batches.split(entry.data), strict=True), []
    for _, members in groupby(found, key=lambda each: bisect(numbers, each[0])):
        run = list(members)
        data = b"".join(map(itemgetter(1), run))
        parts.append((run[0][0], Entry(entry.origin, len(run), data, len(data))))
    parts[-1][1].cost += cost - sum(part.cost for _, part in parts)
    return parts
