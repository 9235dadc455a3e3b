"""The memory that this process may have, and the defaults that follow from it."""

import contextlib
import resource
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from rml import limits
from rml.limits import MIB

_PROC = Path("/proc/self")


def allowance() -> int | None:
    """The least that its container, its batch job or `ulimit -v` allows."""
    found = []
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # a group with no limit says "max"
            found.append(int(path.read_text()))
    if (space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        found.append(space)
    return min(found, default=None)


def lowered_defaults(chosen: Mapping[str, Any], allowed: int) -> dict[str, int]:
    """Mail gets a quarter, as a daemon may go beyond its bounds, and its clients need room too."""
    share = max(allowed // 4 // MIB, 2) * MIB
    daemon = max(share, chosen.get("mailbox_limit", 0))
    if "daemon_limit" in chosen or daemon >= limits.DAEMON_LIMIT:
        return {}
    if "mailbox_limit" in chosen or daemon // 2 >= limits.MAILBOX_LIMIT:
        return {"daemon_limit": daemon}
    return {"daemon_limit": daemon, "mailbox_limit": daemon // 2}


def _limit_files() -> Iterator[Path]:
    """Of its control group and those above it, in either version."""
    rows = [line.split(":", 2) for line in _lines("cgroup")]
    groups = {name: PurePosixPath(path) for _, names, path in rows for name in names.split(",")}
    for fields in map(str.split, _lines("mountinfo")):
        (root, place), kind, options = fields[3:5], fields[fields.index("-") + 1], fields[-1]
        if kind == "cgroup2":
            group, name = groups.get(""), "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            group, name = groups.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        if group is not None and group.is_relative_to(root):
            within = group.relative_to(root)
            yield from (Path(place, each, name) for each in (within, *within.parents))


def _lines(name: str) -> list[str]:
    try:
        return (_PROC / name).read_text(errors="surrogateescape").split("\n")[:-1]
    except FileNotFoundError:  # a kernel without control groups
        return []
