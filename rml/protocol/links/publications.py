"""The parts of a topic's calls, as they travel."""

from typing import NamedTuple

from rml.protocol.shapes import Natural

Numbers = dict[str, Natural]  # by pattern: how many messages their origin had counted before

# The tree, the stamp, the publisher's name, the numbers, whether it is retained, and the batch.
# For a large value, then its size, and the offset and bytes of a piece.
PUBLISH_FIELDS = (bytes, Natural, str, Numbers, bool, bytes, Natural, Natural, memoryview)


class Claim(NamedTuple):
    pattern: str
    ticket: bytes  # the info of its listing, which tells that from an earlier one
    since: Natural  # the number of the first message that is owed


class Seat(NamedTuple):
    """One node's place in a tree."""

    node: str
    claims: list[Claim]
