"""A member's counts of collectives, in shared memory so that keeping them wakes no daemon.

Each count is followed by that for the group's part on the member's node.
"""

BEGUN, FINISHED = 0, 2
WORDS = 4
Tally = tuple[int, int, int, int]
NONE: Tally = (0, 0, 0, 0)
