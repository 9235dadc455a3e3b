from dataclasses import dataclass
from typing import Literal

from rml.errors import SetupError


@dataclass(frozen=True)
class Finding:
    """A problem stops rmld or a provider from working; a warning costs speed or scale."""

    level: Literal["ok", "note", "warning", "problem"]
    subject: str
    text: str
    remedy: str | None = None


def from_error(subject: str, error: SetupError) -> Finding:
    return Finding("problem", subject, error.cause, error.remedy or "correct it")
