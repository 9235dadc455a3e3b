"""How many copies each of a job's nodes runs."""

from collections.abc import Sequence
from typing import NamedTuple

from rml import limits
from rml.errors import SetupError


class Layout(NamedTuple):
    """What one of the launcher's ranks was asked for."""

    daemons: int
    per_node: int
    total: int  # copies in all, which then decides; or 0


def copies_by_node(layouts: Sequence[Layout]) -> list[int]:
    """Given each rank's layout. Where a total leaves a remainder, the first nodes take it."""
    daemons, _, total = layouts[0]
    if any(layout.daemons != daemons for layout in layouts):
        raise SetupError("the ranks differ in --local-daemons: give them all the same")
    if any(layout.total != total for layout in layouts):
        raise SetupError("the ranks differ in -n, which counts all copies: give them all the same")
    if not total:
        return [layout.per_node for layout in layouts for _ in range(daemons)]
    nodes = daemons * len(layouts)
    if total > nodes * limits.COPIES_PER_NODE:
        raise SetupError(
            f"-n {total} puts more than {limits.COPIES_PER_NODE} copies on a node: use more nodes"
        )
    each, remainder = divmod(total, nodes)
    return [each + (node < remainder) for node in range(nodes)]
