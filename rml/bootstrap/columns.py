"""Telling a table from a host list, so that no heading and no other column passes for a host."""

import re
from collections.abc import Sequence

from rml.address import ip_version

_HOST_TITLE = (
    r"(?:host|node|machine|server|computer|instance)[ _-]?(?:name|list|addr|host)?s?"
    r"|workers|names?|fqdn|dns[ _-]?name|column1|ips?|(?:ip[ _-]?)?address(?:es)?"
)
_SLOT_TITLE = r"slots?|n?cpus?|cores?|count|n?procs?|np|ppn|tasks"
_OURS = re.compile(rf"(?:{_HOST_TITLE})(?:[\s,]+(?:{_SLOT_TITLE}))?[\s,]*")
_TITLE = re.compile(rf"{_HOST_TITLE}|{_SLOT_TITLE}|partition|state|status")
_ALSO_A_NAME = ("host", "node", "server", "machine", "computer", "instance")
_STATE = re.compile(
    r"idle|alloc(?:ated)?|mix(?:ed)?|down|drain(?:ed|ing)?|drng|maint|resv|comp|unk(?:nown)?"
    r"|up|ok|free|busy|ready|online|offline|closed|unavail"
    r"|completing|reserved|planned|plnd|inval|fail(?:g|ing)?|future|futr|blocked"
)
_OTHER_CELL = re.compile(r"[^\s,]+[\s,]+[^\s,0-9]+(?:[\s,]+[0-9]+)?")  # a word after the host
_KEEP_TWO = "keep only the hosts and their slots, as `sinfo -h -N -o '%N %c'` does"


class Headings:
    def __init__(self, alone: bool) -> None:
        self._alone = alone  # the list is one line
        self._found = self._below = False  # a heading, and a line that is none

    def is_one(self, line: str) -> bool:
        """True for one to pass over. Raises ValueError if the list cannot be read as hosts."""
        text = line.strip().lower()
        first, words = not (self._below or self._found), re.split(r"[\s,]+", text.strip(","))
        if first and line.strip() in _ALSO_A_NAME and not self._alone:
            raise ValueError(f"remove it if it is a heading; if it is a host, write {text} slots=1")
        if _OURS.fullmatch(text) and (text not in _ALSO_A_NAME or (first and not self._alone)):
            if not (first or self._found):
                raise ValueError("this is a heading: remove what stands above it")
            self._found = True
            return True
        titled = any(map(_TITLE.fullmatch, words)) and not re.search("[=0-9]", text)
        if first and titled and not self._alone:
            raise ValueError(f"this is the heading of a table with other columns: {_KEEP_TWO}")
        if self._found and (words[0] in ("total", "sum") or _OTHER_CELL.fullmatch(text)):
            raise ValueError(f"this is no row of a host and its slots: {_KEEP_TWO}")
        self._below |= bool(text)
        return False


def check_all_are_hosts(hosts: Sequence[str], spaced: bool, alone: bool) -> None:
    """Of a line on which some have no count. `spaced` if no comma divides them."""
    mixed = len({ip_version(host) is None for host in hosts}) > 1
    if state := next(filter(_STATE.fullmatch, hosts[1:]), None):
        raise ValueError(f"{state!r} is a state, and no slot count: {_KEEP_TWO}")
    # One line may be a whole list, but hardly one with a mere word or 64G after n1.
    wordy = not hosts[0].isalpha() and (hosts[1].isalpha() or hosts[1][:1].isdecimal())
    if (mixed and (spaced or not alone)) or (_differ(hosts) and spaced and (wordy or not alone)):
        raise _no_count(hosts[1])


def check_is_no_table(lines: Sequence[str]) -> None:
    """One row of `n1,gpu` may be two hosts. If every row is so, the second is a column."""
    rows = [re.findall(r"[^\s,]+", line.lower()) for line in lines if line.strip()]
    plain = not any(re.search(r"[\[=:*@]", line) for line in lines)
    if plain and len(rows) > 1 and len({row[0] for row in rows if row}) == len(rows):
        pairs = [row[:2] for row in rows if len(row) == len(rows[0]) > 1]
        if sum(_differ(pair) and not pair[1].isdecimal() for pair in pairs) == len(rows):
            raise _no_count(rows[0][1])


def _differ(hosts: Sequence[str]) -> bool:
    """By more than their numbers."""
    return len({re.sub(r"[0-9]+|\[.*?\]", "", host) for host in hosts}) > 1


def _no_count(cell: str) -> ValueError:
    return ValueError(
        f"{cell!r:.80} is no slot count: remove that column; "
        "or if these are all hosts, write one a line"
    )
