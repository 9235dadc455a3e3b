"""What one daemon can say to another about a region. `calls` explains the tables."""

from typing import Any, Literal

Keys = dict[str, tuple[int, int]]  # by provider: its key, and the address of the region's start

CALLS: dict[str, Any] = {
    "release": tuple[int, bool],
    "revoke": tuple[int],
}

REQUESTS: dict[str, tuple[Any, Any]] = {
    "lease": (tuple[bytes, Literal["r", "w", ""]], tuple[int, Keys]),  # with the access for RMA
    "fence": (tuple[int], Keys),
    "settle": (tuple[()], None),
    "read": (tuple[int, int, int, int], None),
    "written": (tuple[int], None),
    "atomic": (tuple[bytes, int, int | None, int], int),
}
