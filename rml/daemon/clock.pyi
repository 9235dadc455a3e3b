class PatientClock:
    """Monotonic, but it stands still while this process is paused or starved of the processor.
    A node that wakes up therefore does not find that everyone else has been silent too long."""

    longest_sleep: float  # somebody reads it at least this often
    def __init__(self, peer_timeout: float) -> None: ...
    def now(self) -> float: ...
