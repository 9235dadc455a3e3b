"""How far a client is in its life.

- Only an OPEN client takes new calls. Any other refuses them with its state's error, and with the
  reason given by the change that first led to that error.
- A client hands back its mail as it enters PARTED. So it does that at most once, and only while
  its daemon is there.
- A change that TRANSITIONS does not list for a state comes too late, and does nothing. Calls,
  threads, the collector and the daemon may all try to end one client.
"""

from enum import IntEnum, auto

from rml import errors

_AT_WORK, _PARTING, _HUNG_UP = range(3)


class State:
    def __init__(
        self, name: str, refusal: type[errors.Error] | None, stage: int, attached: bool = False
    ) -> None:
        self.name = name
        self.refusal = refusal
        self.attached = attached  # the rings are in use
        self.before_parting = stage == _AT_WORK
        self.hung_up = stage == _HUNG_UP  # the socket may be closed


OPEN = State("open", None, _AT_WORK, attached=True)
CLOSING = State("closing", errors.Closed, _AT_WORK, attached=True)  # its last sends go out
BROKEN = State("broken", errors.Closed, _AT_WORK)  # it ends as the call leaves the engine
PARTED = State("parted", errors.Closed, _PARTING, attached=True)  # until the daemon hangs up
CLOSED = State("closed", errors.Closed, _HUNG_UP)
DISMISSED = State("dismissed", errors.DaemonUnavailable, _HUNG_UP)  # its mail travels on
ORPHANED = State("orphaned", errors.DaemonUnavailable, _HUNG_UP)  # its mail may be lost


class Change(IntEnum):  # a plain Enum is hashed in bytecode
    CLOSE = auto()  # by `close` or `abort`
    CUT_SHORT = auto()  # by an error in the middle of a step, such as a lack of memory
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

    def closed_here(self) -> bool:
        """It ends, or has ended, and not because its daemon has."""
        return self.state.refusal is not None and self.state.refusal is errors.Closed

    def move(self, change: Change, reason: str = "") -> bool:
        """False if the change comes too late."""
        following = TRANSITIONS[self.state].get(change)
        if following is None:
            return False
        if following.refusal is not self.state.refusal:
            self.reason = reason
        self.state = following
        return True
