"""Memory as a provider wants it: registered where needed, under keys that cannot be guessed."""

import errno
import mmap
import resource
import secrets
from typing import Self

from rml.providers.pyfabric.info import MemoryMode
from rml.providers.pyfabric.library import KEY_IN_USE, CData, FabricError
from rml.providers.pyfabric.objects import Access, Domain, MemoryRegion, RawEndpoint
from rml.providers.pyfabric.port import NO_DESCRIPTOR, address_of, pointer_to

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
        self._per_endpoint = MemoryMode.ENDPOINT in mode
        self._key_bits = 8 * min(domain.info.key_size, 8)
        self.secret_keys = self._key_bits == 64 and MemoryMode.PROV_KEY not in mode
        self._endpoint: RawEndpoint | None = None
        self.live: set[Registration] = set()

    def use_endpoint(self, endpoint: RawEndpoint) -> None:
        """Where regions belong to an endpoint, they closed with the last one: renew them."""
        if self._per_endpoint:
            self._endpoint = endpoint
            for registration in self.live:
                registration.renew()

    def register(self, view: memoryview, access: str) -> "Registration":
        if access not in _ACCESS:
            raise ValueError(f"access is 'r', 'w' or 'rw', not {access!r}")
        if view.readonly and "w" in access:
            raise ValueError("read-only memory cannot be registered for writing")
        return Registration(self, view, _ACCESS[access])

    def open_region(self, pointer: CData, access: int, key: int | None = None) -> MemoryRegion:
        attempts = _KEY_ATTEMPTS
        while True:
            wanted = secrets.randbits(self._key_bits) if key is None else key
            try:
                return MemoryRegion(self._domain, pointer, access, wanted, self._endpoint)
            except FabricError as error:
                attempts -= 1
                if error.code != KEY_IN_USE or not attempts:
                    raise self._explained(error, len(pointer)) from None

    def _explained(self, error: FabricError, size: int) -> FabricError:
        advice = memlock_advice(error.code)
        if not advice:
            return error
        return FabricError(f"fi_mr_reg of {size} bytes", self._domain.provider, error.code, advice)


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

    def __init__(self, registrar: Registrar, view: memoryview, access: Access) -> None:
        self._access = access
        self._registrar = registrar
        self._pointer = pointer_to(view)
        self._adopt(registrar.open_region(self._pointer, self._access))
        self.base = address_of(self._pointer) if registrar.virtual_addresses else 0
        registrar.live.add(self)

    def renew(self) -> None:
        self._adopt(self._registrar.open_region(self._pointer, self._access, self.key))

    def _adopt(self, region: MemoryRegion) -> None:
        self._region = region
        self.key: int = region.key
        self.descriptor: CData = region.descriptor

    def close(self) -> None:
        self._registrar.live.discard(self)
        self._region.close()
        self._pointer = None  # lets the owner unmap the memory

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Buffer:
    """Memory of our own for frames. It takes no space until it is written to."""

    def __init__(self, registrar: Registrar, size: int, access: Access) -> None:
        self._map = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self.view = memoryview(self._map)
        self.pointer = pointer_to(self.view)
        self._registration = None
        if registrar.registers_local:
            self._registration = Registration(registrar, self.view, access)

    @property
    def descriptor(self) -> CData:
        return self._registration.descriptor if self._registration else NO_DESCRIPTOR

    def descriptor_address(self) -> int:
        return 0 if self._registration is None else address_of(self._registration.descriptor)

    def close(self) -> None:
        """The memory goes back to the system with the last reference to this object."""
        if self._registration:
            self._registration.close()

    def blank(self) -> None:
        """Gives the memory back, but keeps its addresses from being used for anything else."""
        self._map.madvise(mmap.MADV_DONTNEED)
