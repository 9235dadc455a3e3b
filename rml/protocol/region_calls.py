"""What one daemon can say to another about a region. `calls` explains the tables."""

from typing import Any

CALLS: dict[str, Any] = {
    "release": tuple[int, bool],
    "revoke": tuple[int],
}

REQUESTS: dict[str, tuple[Any, Any]] = {
    "lease": (tuple[bytes, bool], tuple[int, dict[str, tuple[int, int]]]),
    "read": (tuple[int, int, int, int], None),
    "written": (tuple[int], None),
    "atomic": (tuple[bytes, int, int | None, int], int),
}
