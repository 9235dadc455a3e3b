"""Memory as a provider wants it: registered where needed, under keys that cannot be guessed."""

import errno
import mmap
import resource
from typing import Self

from rml.errors import Closed
from rml.fragment.codec import Span
from rml.limits import PAGE, SKEW
from rml.providers.pyfabric.calls import RegionCalls
from rml.providers.pyfabric.info import MemoryMode
from rml.providers.pyfabric.library import KEY_IN_USE, FabricError, check, ffi, lib
from rml.providers.pyfabric.objects import Access, Domain, RawEndpoint
from rml.providers.pyfabric.port import address_of, addresses_of

# Nothing but the right asked for: rxm lets peers read whatever is registered for sending.
_ACCESS = {
    "r": Access.REMOTE_READ,
    "w": Access.REMOTE_WRITE,
    "rw": Access.REMOTE_READ | Access.REMOTE_WRITE,
}
_PINNING_ERRORS = (errno.ENOMEM, errno.EPERM, errno.EAGAIN)
_KEY_ATTEMPTS = 4  # short random keys can collide


class Registrar:
    """Registers memory with one domain."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        mode = domain.info.memory_mode
        self.registers_local = MemoryMode.LOCAL in mode
        self.virtual_addresses = MemoryMode.VIRT_ADDR in mode
        self.per_endpoint = MemoryMode.ENDPOINT in mode
        self.secret_keys = domain.info.key_size >= 8 and MemoryMode.PROV_KEY not in mode
        self._endpoint: RawEndpoint | None = None
        functions = addresses_of("fi_mr_reg", "fi_close", "fi_mr_key", "fi_mr_desc")
        self.calls = RegionCalls(address_of(domain.raw), domain.info.key_size, functions)
        self._closed = False
        self.live: set[Registration] = set()
        domain.close_regions = self.close_all

    def close_all(self) -> None:
        self._closed = True
        for registration in list(self.live):
            registration.close()

    def use_endpoint(self, endpoint: RawEndpoint) -> None:
        """Where regions belong to an endpoint, they closed with the last one: renew them."""
        if self.per_endpoint:
            self._endpoint, endpoint.close_regions = endpoint, self._suspend_all
            for registration in self.live:
                registration.open(registration.key)

    def _suspend_all(self) -> None:
        self._endpoint = None
        for registration in self.live:
            registration.suspend()

    def register(self, view: memoryview, access: str) -> "Registration":
        flags, memory = _ACCESS.get(access), Span(view)
        if flags is None:
            raise ValueError(f"access is 'r', 'w' or 'rw', not {access!r}")
        if access != "r" and view.readonly:
            raise ValueError("read-only memory cannot be registered for writing")
        return self.cover(memory, flags)

    def cover(self, memory: Span, access: int) -> "Registration":
        registration = Registration.__new__(Registration)
        registration._registrar, registration._memory, registration._access = self, memory, access
        registration.open(None)
        registration.base = self.calls.address(memory) if self.virtual_addresses else 0
        self.live.add(registration)
        return registration

    def open_region(self, memory: Span, access: int, key: int | None) -> int:
        """Without `key` it asks for a random one."""
        if self._closed:
            raise Closed(f"the {self._domain.provider} domain is closed")
        result = 0
        for _ in range(_KEY_ATTEMPTS):
            wanted = self.calls.random_key() if key is None else key
            result = self.calls.register(memory, access, wanted)
            if result != -KEY_IN_USE:
                break
        if result:
            call = f"fi_mr_reg of {memory.size} bytes"
            raise FabricError(call, self._domain.provider, result, memlock_advice(-result))
        if self._endpoint is not None:
            self._attach(self.calls.opened, self._endpoint)
        return self.calls.opened

    def _attach(self, region: int, endpoint: RawEndpoint) -> None:
        raw = ffi.cast("struct fid_mr *", region)
        try:
            check(lib.fi_mr_bind(raw, endpoint.fid, 0), "fi_mr_bind", endpoint.provider)
            check(lib.fi_mr_enable(raw), "fi_mr_enable", endpoint.provider)
        except FabricError as error:
            self.close_region(region)
            raise FabricError(
                error.call, endpoint.provider, error.code, memlock_advice(error.code)
            ) from None

    def close_region(self, region: int) -> None:
        if result := self.calls.close(region):
            check(result, "fi_close of a memory region", self._domain.provider)


def memlock_advice(code: int) -> str:
    """What to do if this error number may come from the limit on locked memory."""
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if code not in _PINNING_ERRORS or limit == resource.RLIM_INFINITY:
        return ""
    return (
        f"the memlock limit is {limit // 1024} KiB; raise it with `ulimit -l unlimited` "
        "or systemd's LimitMEMLOCK=infinity"
    )


class Registration:
    """Memory that peers may reach with `key`, at remote addresses from `base`.

    Closing refuses new transfers, but software providers finish one that has begun: keep the
    memory mapped until its initiator is done, or the endpoint has been reopened.
    """

    key: int
    base: int
    descriptor: int
    _registrar: Registrar
    _memory: Span | None
    _access: int
    _region: int  # 0 while there is none

    def open(self, key: int | None) -> None:
        self.suspend()  # one made while there was no endpoint is bound to none
        registrar = self._registrar
        assert self._memory is not None
        self._region = registrar.open_region(self._memory, self._access, key)
        self.key = registrar.calls.key(self._region)
        if registrar.registers_local:
            self.descriptor = registrar.calls.descriptor(self._region)

    def suspend(self) -> None:
        region, self._region = self._region, 0
        if region:
            self._registrar.close_region(region)

    def close(self) -> None:
        self._registrar.live.discard(self)
        self.suspend()
        self._memory = None  # lets the owner unmap the memory

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Buffer:
    """Memory of our own for frames. It takes no space until it is written to."""

    def __init__(
        self, registrar: Registrar, size: int, access: Access, shared: bool = False
    ) -> None:
        """After a fork, a write moves a page from under the card, unless it is `shared`."""
        skew = SKEW if access == Access.SEND and size > PAGE else 0
        flags = mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE
        self._map = mmap.mmap(-1, skew + size, flags=flags)
        self.view = memoryview(self._map)[skew:]
        self.pointer = ffi.from_buffer(self.view)
        self._register(registrar, access)

    def _register(self, registrar: Registrar, access: int) -> None:
        needed = registrar.registers_local
        self._registration = registrar.cover(Span(self.view), access) if needed else None

    def descriptor(self) -> int:
        return self._descriptor()

    def _descriptor(self) -> int:
        return 0 if self._registration is None else self._registration.descriptor

    def close(self) -> None:
        """The memory goes back to the system with the last reference to this object."""
        if self._registration:
            self._registration.close()

    def blank(self) -> None:
        """Gives the memory back, but keeps its addresses from being used for anything else."""
        self._map.madvise(mmap.MADV_DONTNEED)
