"""Reading a file that a person wrote, on whatever system and with whatever editor."""

import math
import re

from rml import limits
from rml.errors import SetupError

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def read_text(path: str, what: str) -> str:
    """The file's text with plain line ends and spaces, and no byte order mark."""
    from charset_normalizer import from_bytes  # slow to import

    try:
        with open(path, "rb") as file:
            data = file.read(limits.TEXT_FILE + 1)
    except OSError as error:
        raise SetupError(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(data) > limits.TEXT_FILE:
        raise SetupError(f"{path} is over {limits.TEXT_FILE >> 20} MiB: is it really a {what}?")
    # With no sample to guess from, it takes the first encoding that fits.
    found = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    )
    text = str(found[0])
    if "\0" in text:
        raise SetupError(f"{path} is not text", f"save the {what} as UTF-8")
    text = text.replace("\ufeff", "").replace("\xa0", " ").removesuffix("\x1a")
    return re.sub(r"\r+\n|\r", "\n", text)
