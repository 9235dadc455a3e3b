"""What a self-test has found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

Result = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Step:
    name: str
    result: Result
    reason: str | None = None  # why it was skipped
    # These are by node. A node's figures are those of its way to the next.
    faults: Mapping[str, str] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)
    bytes_per_second: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """One provider on one card of each node."""

    provider: str
    cards: Mapping[str, str]  # each node's libfabric domain
    steps: list[Step]
    sealed: bool | None = None  # on any link; None if there was none
    rma: bool | None = None  # on all

    @property
    def result(self) -> Result:
        return overall(step.result for step in self.steps)


class Printer(Protocol):
    def begin(self, versions: Mapping[str, Mapping[str, str]], one_host: bool) -> None: ...

    def add(self, case: Case) -> None: ...

    def end(self, passed: bool) -> None: ...


def overall(results: Iterable[Result]) -> Result:
    found = set(results)
    return "failed" if "failed" in found else "passed" if "passed" in found else "skipped"
