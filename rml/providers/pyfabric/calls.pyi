class Calls:
    # Of the entry that was read last.
    operation: int
    start: int
    length: int
    status: int
    def __init__(
        self, owner: object, port: int, stash: int, poll: int, send_small: int, may_sleep: int
    ) -> None:
        """`owner` keeps the port and the stash alive. The rest are addresses."""
    def poll(self) -> bool: ...
    def may_sleep(self) -> bool: ...
    # These three are for compiled callers only.
    def send_small(self, peer: int, frame: bytes) -> int: ...
    def read(self, index: int) -> bool:
        """False if the stash has no such entry."""
    def clear(self) -> None: ...
