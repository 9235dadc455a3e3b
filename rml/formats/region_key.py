"""The key of a region: where it is, what it allows, and a secret that its owner's daemon knows."""

import functools
import struct
from typing import NamedTuple

from rml import address, limits
from rml.errors import AccessDenied

_FIELDS = struct.Struct("<B2sQ16s")  # version, access, size, secret; then the owner, then a CRC
_CHECK_SIZE = 4
SECRET_SIZE = 16


class RegionKey(NamedTuple):
    owner: str  # an address
    size: int
    access: str
    secret: bytes

    @property
    def node(self) -> str:
        return self.owner.partition("/")[0]

    def encode(self) -> bytes:
        fields = _FIELDS.pack(limits.KEY_VERSION, self.access.encode(), self.size, self.secret)
        body = fields + self.owner.encode()
        return body + _checksum(body)

    @classmethod
    @functools.lru_cache(maxsize=limits.REGIONS)  # each put and get decodes its key
    def decode(cls, key: bytes) -> "RegionKey":
        """The checksum only keeps a damaged key from being misread. The owner does the checking."""
        body = key[:-_CHECK_SIZE]
        if len(body) <= _FIELDS.size or _checksum(body) != key[-_CHECK_SIZE:]:
            raise AccessDenied("this is not a region's key: pass the bytes of region.key unchanged")
        version, access, size, secret = _FIELDS.unpack_from(body)
        if version != limits.KEY_VERSION:
            raise AccessDenied(f"the key has format {version}; this rml reads {limits.KEY_VERSION}")
        owner = body[_FIELDS.size :].decode("ascii", "replace")
        try:
            address.check_node(owner.partition("/")[0])
            address.check_name(owner.partition("/")[2])
        except ValueError:
            raise AccessDenied("this is not a region's key: it names no owner") from None
        return cls(owner, size, access.rstrip(b"\0").decode("ascii", "replace"), secret)

    def check(self, access: str, offset: int, size: int) -> None:
        if not set(access) <= set(self.access):
            raise AccessDenied(
                f"the region of {self.owner} allows {self.access!r}, and this needs {access!r}"
            )
        if offset < 0 or size < 0 or offset + size > self.size:
            raise ValueError(
                f"{size} bytes at offset {offset} lie outside the region's {self.size} bytes"
            )


def _checksum(body: bytes) -> bytes:
    import zlib  # a client that uses no region is spared loading it

    return zlib.crc32(body).to_bytes(_CHECK_SIZE, "little")
