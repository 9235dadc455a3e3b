"""How many transfers a client has given up, which it counts before it tells its daemon which.

While the daemon has heard of fewer, a request that it reads may be one that has already failed.
"""

RESERVED = 64 * 1024  # at the end of the staging area: a whole page on any machine


def counter(staging: memoryview) -> memoryview:
    return staging[-8:].cast("Q")
