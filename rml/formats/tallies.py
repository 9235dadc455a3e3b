"""A member's counts, in shared memory so that keeping them wakes nobody.

The client counts collectives, and each such count is followed by that for the group's part on its
node. The daemon counts those who wait in `join`.
"""

BEGUN, FINISHED, WAITING = 0, 2, 4
WORDS = 5
Tally = tuple[int, int, int, int, int]
