"""The Python side of the shim: numbered operations going in, a stash of completions coming out."""

import struct
from collections.abc import Callable

from rml.providers.pyfabric.calls import Calls
from rml.providers.pyfabric.library import CData, check, ffi, lib
from rml.providers.pyfabric.objects import CompletionQueue, RawEndpoint

# The stash is a count followed by entries of operation, start, length and status.
FIRST_ENTRY = 8
ENTRY = struct.Struct("4q")
RELEASED: int = lib.RML_RELEASED
CANCELLED: int = lib.FI_ECANCELED
OVERRUN: int = lib.FI_EOVERRUN

count_ready: Callable[[int], int] = lib.rml_count_ready


def address_of(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def addresses_of(*functions: str) -> list[int]:
    return [address_of(ffi.addressof(lib, name)) for name in functions]


def new_peer(handle: int, limit: int) -> CData:
    """A `struct rml_peer`. It must outlive the small sends that it holds."""
    return ffi.new("struct rml_peer *", {"address": handle, "limit": limit})


class Port:
    """Outlives the endpoints that it is attached to, so `hook` is always safe to call.

    Operations below `small_count` are the shim's small sends. It retires them by itself, and
    stashes only those that failed or that freed a buffer which was in demand.
    """

    def __init__(self, small_count: int, other_count: int) -> None:
        self.small_count = small_count
        self.operation_count = small_count + other_count
        self._operations = ffi.new("struct rml_operation[]", self.operation_count)
        # Besides a batch, there is room for `fail` to be called on every operation.
        self.stash = bytearray(FIRST_ENTRY + ENTRY.size * (lib.RML_BATCH + other_count))
        self.stashed = memoryview(self.stash)[:FIRST_ENTRY].cast("q")
        self._stash = ffi.from_buffer(self.stash)
        self._endpoint: RawEndpoint | None = None

        self.raw: CData = ffi.new("struct rml_port *")
        self.raw.operations = self._operations
        self.raw.operation_count = self.operation_count
        self.raw.stashed = ffi.cast("int64_t *", self._stash)
        self.raw.stash = ffi.cast("struct rml_entry *", self._stash + FIRST_ENTRY)

        names: tuple[str, ...] = "poll", "send_small", "may_sleep", "send", "receive", "transfer"
        names += "send_tagged", "receive_tagged"
        functions = addresses_of(*(f"rml_{name}" for name in names))
        self.hook = functions[0], address_of(self.raw)
        memory = self.raw, self._stash, self._operations
        self.calls = Calls(memory, address_of(self.raw), address_of(self._stash), functions)
        self.poll, self.may_sleep = self.calls.poll, self.calls.may_sleep

    def attach(self, endpoint: RawEndpoint, queue: CompletionQueue) -> None:
        self._endpoint = endpoint
        self.raw.endpoint, self.raw.queue = endpoint.raw, queue.raw
        self.raw.fabric = queue.fabric.raw

    def divide(self, small: CData, descriptor: int) -> None:
        """Gives each small send its part of that memory."""
        self.raw.small_size = size = len(small) // self.small_count
        self.raw.small_descriptor = ffi.cast("void *", descriptor)
        for number in range(self.small_count):
            operation = self._operations + number
            operation.buffer = small + number * size
            operation.peer = ffi.NULL
            operation.next, self.raw.free_small = self.raw.free_small, operation

    def detach(self) -> None:
        """Forgets the endpoint, and everything in flight on it."""
        self._endpoint = None
        self.raw.endpoint = self.raw.queue = self.raw.free_small = ffi.NULL
        self.raw.small_in_flight = self.stashed[0] = 0

    def cancel(self, operation: int) -> None:
        if self._endpoint:
            result = lib.fi_cancel(self._endpoint.fid, self._operations + operation)
            if result:
                check(result, "fi_cancel", self._endpoint.provider)

    def fail(self, operation: int, code: int) -> None:
        """Stashes an error for an operation that the provider would not start."""
        offset = FIRST_ENTRY + ENTRY.size * self.stashed[0]
        ENTRY.pack_into(self.stash, offset, operation, 0, 0, abs(code))
        self.stashed[0] += 1

    def drop(self, count: int) -> None:
        """Removes the oldest `count` entries."""
        rest = self.stash[FIRST_ENTRY + ENTRY.size * count :]
        self.stash[FIRST_ENTRY : FIRST_ENTRY + len(rest)] = rest
        self.stashed[0] -= count
