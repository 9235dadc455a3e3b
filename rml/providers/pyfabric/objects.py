"""libfabric's objects. Each is a context manager, and closes what depends on it first."""

from collections.abc import Callable
from enum import IntFlag
from typing import Self

from rml.providers.pyfabric.info import Info
from rml.providers.pyfabric.library import CData, FabricError, check, ffi, lib, text

_LONGEST_ADDRESS = 512


class Access(IntFlag):
    SEND = lib.FI_SEND
    RECEIVE = lib.FI_RECV
    READ = lib.FI_READ
    WRITE = lib.FI_WRITE
    REMOTE_READ = lib.FI_REMOTE_READ
    REMOTE_WRITE = lib.FI_REMOTE_WRITE


class Resource:
    def __init__(self, provider: str, c_type: str, call: str, *arguments: object) -> None:
        """libfabric's `call` opens it."""
        self.provider = provider
        handle = ffi.new(f"struct {c_type} **")
        check(getattr(lib, call)(*arguments, handle, ffi.NULL), call, provider)
        self.raw: CData = handle[0]
        self.fid: CData = ffi.cast("struct fid *", self.raw)
        self.closed = False
        self.close_regions: Callable[[], None] | None = None  # too many to be resources
        self._dependents: dict[Resource, None] = {}  # a set that keeps its order
        self._supports: list[Resource] = []

    def depend_on(self, other: "Resource") -> None:
        other._dependents[self] = None
        self._supports.append(other)

    def close(self) -> None:
        if self.closed:
            return
        while self._dependents:
            next(reversed(self._dependents)).close()
        if self.close_regions is not None:
            self.close_regions()
        self.closed = True
        for other in self._supports:
            del other._dependents[self]
        fid, self.fid, self.raw = self.fid, None, None  # later use is an exception, not a crash
        check(lib.fi_close(fid), f"fi_close of the {type(self).__name__}", self.provider)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Fabric(Resource):
    def __init__(self, info: Info) -> None:
        super().__init__(info.provider, "fid_fabric", "fi_fabric", info.raw.fabric_attr)


class Domain(Resource):
    def __init__(self, fabric: Fabric, info: Info) -> None:
        super().__init__(info.provider, "fid_domain", "fi_domain", fabric.raw, info.raw)
        self.depend_on(fabric)
        self.fabric = fabric
        self.info = info


class AddressVector(Resource):
    def __init__(self, domain: Domain) -> None:
        attr = ffi.new("struct fi_av_attr *", {"type": lib.FI_AV_TABLE})
        super().__init__(domain.provider, "fid_av", "fi_av_open", domain.raw, attr)
        self.depend_on(domain)

    def insert(self, address: bytes) -> int:
        handle = ffi.new("fi_addr_t *")
        count = lib.fi_av_insert(self.raw, _padded(address), 1, handle, 0, ffi.NULL)
        if count != 1:
            raise FabricError("fi_av_insert", self.provider, count or lib.FI_EINVAL)
        return int(handle[0])

    def remove(self, handle: int) -> None:
        result = lib.fi_av_remove(self.raw, ffi.new("fi_addr_t *", handle), 1, 0)
        check(result, "fi_av_remove", self.provider)

    def format(self, address: bytes) -> str:
        buffer = ffi.new("char[]", _LONGEST_ADDRESS)
        lib.fi_av_straddr(self.raw, _padded(address), buffer, ffi.new("size_t *", len(buffer) - 1))
        return text(buffer)


class CompletionQueue(Resource):
    def __init__(self, domain: Domain, size: int, *, waitable: bool) -> None:
        wait = lib.FI_WAIT_FD if waitable else lib.FI_WAIT_NONE
        fields = {"size": size, "format": lib.FI_CQ_FORMAT_DATA, "wait_obj": wait}
        attr = ffi.new("struct fi_cq_attr *", fields)
        super().__init__(domain.provider, "fid_cq", "fi_cq_open", domain.raw, attr)
        self.depend_on(domain)
        self.fabric = domain.fabric

    def wait_fd(self) -> int:
        fd = ffi.new("int *")
        check(lib.fi_control(self.fid, lib.FI_GETWAIT, fd), "fi_control(FI_GETWAIT)", self.provider)
        return int(fd[0])

    def signal(self) -> None:
        check(lib.fi_cq_signal(self.raw), "fi_cq_signal", self.provider)


class RawEndpoint(Resource):
    def __init__(self, domain: Domain, info: Info) -> None:
        super().__init__(domain.provider, "fid_ep", "fi_endpoint", domain.raw, info.raw)
        self.depend_on(domain)

    def bind(self, addresses: AddressVector, queue: CompletionQueue) -> None:
        for other, flags in (addresses, 0), (queue, lib.FI_SEND | lib.FI_RECV):
            check(lib.fi_ep_bind(self.raw, other.fid, flags), "fi_ep_bind", self.provider)
            self.depend_on(other)

    def set_min_multi_receive(self, size: int) -> None:
        value = ffi.new("size_t *", size)
        result = lib.fi_setopt(
            self.fid, lib.FI_OPT_ENDPOINT, lib.FI_OPT_MIN_MULTI_RECV, value, ffi.sizeof("size_t")
        )
        check(result, "fi_setopt(FI_OPT_MIN_MULTI_RECV)", self.provider)

    def enable(self) -> None:
        check(lib.fi_enable(self.raw), "fi_enable", self.provider)

    def address(self) -> bytes:
        buffer = ffi.new("char[]", _LONGEST_ADDRESS)
        length = ffi.new("size_t *", _LONGEST_ADDRESS)
        check(lib.fi_getname(self.fid, buffer, length), "fi_getname", self.provider)
        return bytes(ffi.buffer(buffer, length[0]))


def _padded(address: bytes) -> bytes:
    """libfabric takes no length with an address, so a short one must not make it read astray."""
    return address.ljust(_LONGEST_ADDRESS, b"\0") + b"\0"
