"""How commands print. rich is imported on first use, since scripts run some commands often."""

from __future__ import annotations

import base64
import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rml.stdio import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

PIPE_WIDTH = 10_000  # a pipe has no width: keep each row on one line, for grep and awk


def complain(text: str) -> None:
    print(f"rml-cli: {printable(text)}", file=sys.stderr, flush=True)


def console(*, stderr: bool = False) -> Console:
    """A console that takes all text literally, and adds no styles in a pipe or under NO_COLOR."""
    from rich.console import Console

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        force_terminal=terminal,
        width=None if terminal else PIPE_WIDTH,
        markup=False,
        highlight=False,
        emoji=False,
    )


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def as_json_value(obj: Any) -> Any:
    """Of a client's object: bytes in Base64, arrays as lists, keys and NaN as text."""
    if isinstance(obj, dict):
        pairs = ((as_json_value(key), as_json_value(value)) for key, value in obj.items())
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in pairs}
    if isinstance(obj, list | tuple):
        return list(map(as_json_value, obj))
    if isinstance(obj, bytes):
        return base64.b64encode(obj).decode()
    if isinstance(obj, float) and not math.isfinite(obj):
        return str(obj)
    if obj is None or isinstance(obj, str | int | float):
        return obj
    plain = obj.tolist() if hasattr(obj, "tolist") else obj
    return str(obj) if type(plain) is type(obj) else as_json_value(plain)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    console().print(table(columns, rows))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A plain table. On a narrow terminal cells wrap, so that nothing is cut off."""
    from rich.table import Table
    from rich.text import Text

    result = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        result.add_column(Text(column), overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(_cell(cell)) for cell in row))
    return result


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return printable(value if isinstance(value, bytes) else str(value))


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    if seconds < 1:
        return f"{seconds * 1e3:.2f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
