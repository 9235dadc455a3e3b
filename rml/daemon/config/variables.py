"""$NAME in a setting. A shell would have expanded it, so a file means the same by it."""

import os
import re
from collections.abc import Mapping

_VARIABLE = re.compile(r"\$\$|\$\{(\w+)\}|\$([A-Za-z_]\w*)|\$[{(]|`.*`", re.ASCII)


def expand(raw: object, env: Mapping[str, str]) -> object:
    """In a TOML value. `$$` is a dollar, as is one within a word that names no variable."""

    def value_of(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name is None and found[0] != "$$":
            raise ValueError("no shell reads this file: write the value itself, $NAME or ${NAME}")
        if name is None or env.get(name):
            return env[name] if name else "$"
        if found[2] and found.string[: found.start()][-1:].isalnum():
            return found[0]
        raise ValueError(f"${name} is not set: export it, or write $$ for a dollar sign")

    if isinstance(raw, list):
        return [expand(each, env) for each in raw]
    return _VARIABLE.sub(value_of, raw) if isinstance(raw, str) else raw


def refuse_unexpanded(path: str) -> None:
    """In a flag or a variable, where quotes have kept it from the shell."""
    for found in re.finditer(r"(?:^|/)(\$[{(A-Za-z_][^/]*)", path):
        if not os.path.lexists(path[: found.end()]):
            raise ValueError(f"no shell has expanded {found[1]}: write the path itself")
