from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """A problem stops rmld or a provider from working; a warning costs speed or scale."""

    level: Literal["ok", "note", "warning", "problem"]
    subject: str
    text: str
    remedy: str | None = None


def from_error(subject: str, error: object) -> Finding:
    """rml's errors read "cause: remedy", or "cause; remedy"."""
    cause, _, remedy = str(error).rpartition(": " if ": " in str(error) else "; ")
    return Finding("problem", subject, cause or remedy, remedy if cause else "correct it")
