from rml.fragment.codec import Chunk, Draft, Span

class Calls:
    # Of the entry that was read last.
    operation: int
    start: int
    length: int
    status: int
    def __init__(self, owner: object, port: int, stash: int, functions: list[int]) -> None:
        """`owner` keeps the port and the stash alive. The rest are addresses."""
    def poll(self) -> bool: ...
    def may_sleep(self) -> bool: ...
    # The rest are for compiled callers only.
    def send_small(self, peer: int, frame: bytes) -> int: ...
    def send(
        self,
        operation: int,
        peer: int,
        draft: Draft,
        descriptor: int,
        tail: Chunk | None,
        tail_at: int,
    ) -> int: ...
    def receive(self, operation: int, memory: Span, descriptor: int, multi: bool) -> int:
        """Into all of `memory`."""
    def transfer(
        self,
        operation: int,
        peer: int,
        memory: Span,
        descriptor: int,
        key: int,
        remote: int,
        writing: bool,
    ) -> int: ...
    def read(self, index: int) -> bool:
        """False if the stash has no such entry."""
    def clear(self) -> None: ...

class RegionCalls:
    """For compiled callers only. A region is the address of a `struct fid_mr`."""

    opened: int  # the region that was registered last
    def __init__(self, domain: int, key_size: int, functions: list[int]) -> None: ...
    def random_key(self) -> int: ...
    def register(self, memory: Span, access: int, key: int) -> int: ...
    def close(self, region: int) -> int: ...
    def key(self, region: int) -> int: ...
    def descriptor(self, region: int) -> int: ...
    def address(self, memory: Span) -> int: ...
