"""A client's state: how far it is in its life, and which of the C port's calls may go ahead.

The life:

- Only an OPEN client takes new calls. Any other refuses them with its state's error, and with the
  reason given by the change that first led to that error.
- A client hands back its mail as it enters PARTED. So it does that at most once, and only while
  its daemon is there.
- A change that TRANSITIONS does not list for a state comes too late, and does nothing. Calls,
  threads, the collector and the daemon may all try to end one client.

The gate:

- It is SHUT while Python is at work on the client, or owes it work, and unless the client is OPEN.
- Otherwise it is the narrowest that the receives and the mail in Python's hands call for.
"""

from enum import Enum, auto

from rml import errors

# The gate, as native/port.c numbers it.
SEND_AND_RECV = 0
SEND_ONLY = 1  # Python holds older mail than the ring's
SEND_UNTIL_MAIL = 2  # receives are posted, so Python has to see new mail
SHUT = 3


class State:
    def __init__(self, name: str, refusal: type[errors.Error] | None, *, attached: bool) -> None:
        self.name = name
        self.refusal = refusal
        self.attached = attached  # the rings are in use


OPEN = State("open", None, attached=True)
CLOSING = State("closing", errors.Closed, attached=True)  # its last sends go out
BROKEN = State("broken", errors.Closed, attached=False)  # it ends as the call leaves the engine
PARTED = State("parted", errors.Closed, attached=True)  # it waits for the daemon to hang up
CLOSED = State("closed", errors.Closed, attached=False)
DISMISSED = State("dismissed", errors.DaemonUnavailable, attached=False)  # its mail travels on
ORPHANED = State("orphaned", errors.DaemonUnavailable, attached=False)  # its mail may be lost

BEFORE_PARTING = OPEN, CLOSING, BROKEN
HUNG_UP = CLOSED, DISMISSED, ORPHANED  # the socket may be closed


class Change(Enum):
    CLOSE = auto()  # by `close` or `abort`
    CUT_SHORT = auto()  # an exception came in the middle of a step
    PART = auto()
    HANG_UP = auto()
    DAEMON_STOPS = auto()  # in good order
    DAEMON_VANISHES = auto()
    FORK = auto()  # in the child


_ENDINGS = dict.fromkeys(
    (Change.HANG_UP, Change.DAEMON_STOPS, Change.DAEMON_VANISHES, Change.FORK), CLOSED
)

TRANSITIONS: dict[State, dict[Change, State]] = {
    OPEN: {
        Change.CLOSE: CLOSING,
        Change.CUT_SHORT: BROKEN,
        Change.DAEMON_STOPS: DISMISSED,
        Change.DAEMON_VANISHES: ORPHANED,
        Change.FORK: CLOSED,
    },
    CLOSING: {Change.CUT_SHORT: BROKEN, Change.PART: PARTED, **_ENDINGS},
    BROKEN: {Change.PART: PARTED, **_ENDINGS},
    PARTED: _ENDINGS,
    DISMISSED: {Change.CLOSE: CLOSED},
    ORPHANED: {Change.CLOSE: CLOSED},
    CLOSED: {},
}


class Life:
    def __init__(self) -> None:
        self.state = OPEN
        self.reason = ""  # for its refusal

    @property
    def closed_here(self) -> bool:
        """It ends, or has ended, and not because its daemon has."""
        return self.state.refusal is errors.Closed

    def move(self, change: Change, reason: str = "") -> bool:
        """False if the change comes too late."""
        following = TRANSITIONS[self.state].get(change)
        if following is None:
            return False
        if following.refusal is not self.state.refusal:
            self.reason = reason
        self.state = following
        return True
