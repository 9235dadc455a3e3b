"""Reading a file that a person wrote, on whatever system and with whatever editor."""

import codecs
import re

from rml import limits
from rml.errors import SetupError


def read_text(path: str, what: str) -> str:
    """The file's text with plain line ends and spaces, and no byte order mark."""
    try:
        with open(path, "rb") as file:
            data = file.read(limits.TEXT_FILE + 1)
    except OSError as error:
        raise SetupError(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(data) > limits.TEXT_FILE:
        raise SetupError(f"{path} is over {limits.TEXT_FILE >> 20} MiB: is it really a {what}?")
    text = _decode(data)
    if "\0" in text:
        raise SetupError(f"{path} is not text: save the {what} as UTF-8")
    text = text.replace("\ufeff", "").replace("\xa0", " ").removesuffix("\x1a")
    return re.sub(r"\r+\n|\r", "\n", text)


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")  # most likely an accent in a comment
