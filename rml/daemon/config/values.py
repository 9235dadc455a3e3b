"""The kinds of value that settings have: how each is read, and how it is written back.

A reader takes text (a flag or a variable) or a TOML value, and raises ValueError saying what
it wanted instead. What `show` writes, `read` takes back unchanged.
"""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rml import address, limits
from rml.address import format_host_port
from rml.daemon.config.interface import DEFAULT_PORT, parse_host_port

_BINARY = {"TiB": 1 << 40, "GiB": limits.GIB, "MiB": limits.MIB, "KiB": limits.KIB}
_BYTES = {
    "": 1,
    "b": 1,
    **{unit.lower(): size for unit, size in _BINARY.items()},
    **{unit[0].lower(): size for unit, size in _BINARY.items()},  # as Slurm and ulimit read them
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "tb": 10**12,
}
_SECONDS = {
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("m", "min", "minute", "minutes"), Decimal(60)),
    "us": Decimal("1e-6"),
    "ms": Decimal("1e-3"),
    "h": Decimal(3600),
}
_QUANTITY = re.compile(
    r"\+?((?:[0-9][0-9_]{0,30}\.?|\.[0-9])[0-9]{0,30}(?:e[-+]?[0-9]{1,2})?)\s*(\w*)"
)
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# What people write in the place of a name, a host or a path.
NOTHING = ("none", "off", "no", "false", "null", "nil", "disabled", "unset")
WHICHEVER = ("default", "auto", "any")
SOMETHING = ("all", "on", "yes", "true", "enabled")


@dataclass(frozen=True)
class Kind:
    metavar: str
    read: Callable[[object], Any]
    show: Callable[[Any], str] = str
    many: bool = False  # a list: `read` and `show` are for one item
    path_after: str | None = None  # in a value that begins with this, the rest is a path
    is_text: bool = False  # it takes nearly any word, and a number only as it is spelt


def _text(raw: object) -> str:
    if isinstance(raw, bool) or not isinstance(raw, str | int):
        raise ValueError("give one value, in quotes")
    text = str(raw).strip()
    if not text:
        raise ValueError("give a value, or leave the setting out")
    if any(char < " " for char in text):
        raise ValueError("remove the control character")
    return text


def _quantity(raw: object, units: dict[str, Any], wanted: str) -> Decimal:
    found = _QUANTITY.fullmatch(str(raw).strip().lower())
    if not found or found[2] not in units:
        raise ValueError(f"give {wanted}")
    return Decimal(found[1]) * Decimal(units[found[2]])


def show_size(number: int) -> str:
    for unit, factor in _BINARY.items():
        if number % factor == 0:
            return f"{number // factor}{unit}"
    return str(number)


def size(least: int, most: int = 1 << 50) -> Kind:
    def read(raw: object) -> int:
        number = int(_quantity(raw, _BYTES, "a size such as 65536, 64KiB or 1.5GiB"))
        if not least <= number <= most:
            raise ValueError(f"give a size from {show_size(least)} to {show_size(most)}")
        return number

    return Kind("SIZE", read, show_size)


def count(least: int, most: int) -> Kind:
    def read(raw: object) -> int:
        wanted = f"a whole number from {least} to {most}"
        number = _quantity(raw, {"": 1}, wanted)
        if number != math.floor(number) or not least <= number <= most:
            raise ValueError(f"give {wanted}")
        return int(number)

    return Kind("N", read)


def seconds(least: float, most: float = 86400) -> Kind:
    def read(raw: object) -> float:
        number = float(_quantity(raw, _SECONDS, "a time such as 15, 2.5s or 200us"))
        if not least <= number <= most:
            raise ValueError(f"give a time from {least:g} to {most:g} seconds")
        return number

    return Kind("SECONDS", read, lambda number: repr(number).removesuffix(".0"))


def choice(*words: str) -> Kind:
    def read(raw: object) -> str:
        word = str(raw).strip().lower()
        if word not in words:
            raise ValueError(f"give one of {', '.join(words)}")
        return word

    return Kind("|".join(words), read)


def word(metavar: str) -> Kind:
    return Kind(metavar, _text, is_text=True)


def _switch(raw: object) -> bool | None:
    text = str(raw).strip().lower()
    if text not in (*_YES, *_NO, "auto"):
        raise ValueError("give true, false or auto")
    return None if text == "auto" else text in _YES


def _path(raw: object) -> str:
    path = os.path.expanduser(_text(raw))
    if path.split("/")[0] == "~":
        raise ValueError("this user has no home folder: write the whole path")
    return path


def endpoint(default_port: int) -> Kind:
    def read(raw: object) -> tuple[str, int]:
        if str(raw).strip().isdecimal():  # the resolver would take it for an IPv4 address
            raise ValueError(f"name the host too, as in 127.0.0.1:{raw}")
        host, port = parse_host_port(_text(raw), default_port)
        if host in (*NOTHING, *WHICHEVER, *SOMETHING):
            raise ValueError("name a host; to listen on all interfaces, that is 0.0.0.0")
        return host, port

    return Kind("HOST[:PORT]", read, lambda pair: format_host_port(*pair), is_text=True)


def _host(raw: object) -> str:
    text = _text(raw)
    if not address.ip_version(text) and re.fullmatch(r"(?:\[.*\]|[^:]*):[0-9]{4,}", text):
        raise ValueError("give the host alone: peers are told the port of listen")
    return address.check_host(text)


def _join_target(raw: object) -> str:
    text = _text(raw)
    if text.startswith("@"):
        return "@" + _path(text[1:])
    if endpoint(DEFAULT_PORT).read(text)[1] == 0:
        raise ValueError("give the port that the member listens on, or @ and its address file")
    return text


def _port_range(raw: object) -> tuple[int, int]:
    text = "-".join(map(str, raw)) if isinstance(raw, list | tuple) else str(raw)
    found = re.fullmatch(r"([0-9]{1,5})(?:\s*[-:]\s*([0-9]{1,5}))?", text.strip())
    if found:
        low, high = int(found[1]), int(found[2] or found[1])
        if 0 < low <= high < 65536:
            return low, high
    raise ValueError("give ports from 1 to 65535 as LOW-HIGH, such as 7500-7510")


def _bootstrap(raw: object) -> str:
    method, colon, folder = _text(raw).partition(":")
    method = method.lower()
    if method in ("auto", "pmi", "pmix", "alone") and not colon:
        return method
    if method == "dir" and folder:
        return "dir:" + _path(folder)
    raise ValueError("give auto, pmi, pmix, dir:PATH or alone")


SWITCH = Kind("", _switch, lambda on: "true" if on else "false")
PATH = Kind("PATH", _path, path_after="", is_text=True)
HOST = Kind("HOST", _host, is_text=True)
NODE = Kind("NAME", lambda raw: address.check_node(_text(raw)), is_text=True)
NAMES = Kind("NAME", _text, many=True, is_text=True)
PROVIDERS = Kind("NAME", lambda raw: _text(raw).lower(), many=True, is_text=True)
JOIN = Kind("HOST[:PORT]|@PATH", _join_target, many=True, path_after="@", is_text=True)
PORTS = Kind("LOW-HIGH", _port_range, lambda pair: f"{pair[0]}-{pair[1]}")
BOOTSTRAP = Kind("auto|pmi|pmix|dir:PATH|alone", _bootstrap, path_after="dir:")
