"""Host lists as Open MPI, MPICH, PBS, LSF, Grid Engine, Slurm and Flux write them."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rml import limits
from rml.address import check_host, ip_version
from rml.bootstrap import columns
from rml.bootstrap.textfile import read_text
from rml.errors import SetupError

_NAME = re.compile(rf"[a-z0-9_][a-z0-9._-]{{0,{limits.NAME_LENGTH - 1}}}")
_ENTRY = re.compile(r"(?:\[[^\[\]]*\]|[^\s,])+")  # commas and spaces separate, except in brackets
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_NUMBER = re.compile(r"[0-9]{1,18}")
_SPELT_OUT = re.compile(
    r"((?:[a-z][a-z0-9_-]{0,60})?[a-z_-])([0-9]{1,18})(?:-\1|\.{2,3}\1?)([0-9]{1,18})"
)
_GRID_ENGINE = re.compile(r"(\S+\s+[0-9]+)\s+\S+@\S+(?:\s+\S+)?\s*")  # then queue and cores
_COMMENT = re.compile(r"(?:#|//).*|/\*(?s:.*?)(?:\*/|\Z)")  # Open MPI has C's too
_SPREADSHEET = str.maketrans({";": ",", '"': None})
_SLOT_KEYS = ("slots", "cpu", "count")
_MOST_SLOT_KEYS = ("max_slots", "max-slots")
_OTHER_KEYS = ("ifhn", "user", "username", "user_name", "port", "sockets", "boards")


class Host(NamedTuple):
    host: str
    slots: int


def read_hostfile(path: str | os.PathLike[str]) -> list[Host]:
    name = os.fspath(path)
    return parse_hosts(read_text(name, "host list"), name)


def parse_hosts(text: str, origin: str) -> list[Host]:
    """Hosts in the order of first mention. A repeat adds its slots."""
    slots: dict[str, int] = {}
    mentions, begun = 0, False
    lines = _COMMENT.sub(_blank, text).split("\n")
    alone = sum(bool(line.strip()) for line in lines) == 1
    headings = columns.Headings(alone)
    for number, line in enumerate(lines, 1):
        try:
            cells = line.translate(_SPREADSHEET)
            for host, count in () if headings.is_one(cells) else _parse_line(cells, alone):
                slots[host] = slots.get(host, 0) + count
                mentions += 1
                if len(slots) > limits.HOSTS or mentions > limits.HOST_MENTIONS:
                    raise ValueError(f"the list is too long: the limit is {limits.HOSTS} hosts")
            if slots and not begun:
                begun = True
                columns.check_is_no_table([x.translate(_SPREADSHEET) for x in lines[number - 1 :]])
        except ValueError as error:
            raise SetupError(
                f"{origin}, line {number}: {line.strip()!r:.120}", str(error)
            ) from None
    if not slots:
        raise SetupError(f"{origin} names no host", "write one host a line")
    return [Host(*pair) for pair in slots.items()]


def batch_hosts(env: Mapping[str, str]) -> list[Host]:
    """The hosts that the batch system gave this job."""
    for variable in ("SLURM_JOB_NODELIST", "SLURM_NODELIST"):
        if env.get(variable):
            return _with_slurm_slots(parse_hosts(env[variable], variable), env)
    for variable in ("LSB_MCPU_HOSTS", "LSB_HOSTS"):
        if env.get(variable):
            # With commas no host passes for a column, whatever its name.
            return parse_hosts(",".join(env[variable].split()), variable)
    for variable in ("PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"):
        if env.get(variable):
            return read_hostfile(env[variable])
    raise SetupError(
        "no batch system has set SLURM_JOB_NODELIST, PBS_NODEFILE, LSB_MCPU_HOSTS or PE_HOSTFILE: "
        "run this inside a job, or name a host file"
    )


def _with_slurm_slots(hosts: list[Host], env: Mapping[str, str]) -> list[Host]:
    """Slurm gives the slots apart from the names: 4(x2),1 means 4, 4, 1."""
    text = env.get("SLURM_TASKS_PER_NODE") or env.get("SLURM_JOB_CPUS_PER_NODE")
    if not text:
        return hosts
    runs = [re.fullmatch(r"(\d{1,7})(?:\(x(\d{1,7})\))?", run.strip()) for run in text.split(",")]
    counts = [(int(run[1]), int(run[2] or 1)) for run in runs if run]
    if len(counts) == len(runs) and sum(times for _, times in counts) == len(hosts):
        slots = [count for count, times in counts for _ in range(times)]
        return [Host(host.host, count) for host, count in zip(hosts, slots, strict=True)]
    if "SLURM_TASKS_PER_NODE" in env and "SLURM_JOB_CPUS_PER_NODE" in env:
        # Within a step the tasks are the step's, which may cover only some of the job's nodes.
        return _with_slurm_slots(hosts, {"SLURM_JOB_CPUS_PER_NODE": env["SLURM_JOB_CPUS_PER_NODE"]})
    raise SetupError(
        f"Slurm's slots {text!r:.80} do not fit its {len(hosts)} nodes: name a host file instead"
    )


def _blank(comment: re.Match[str]) -> str:
    """Line numbers stay as they were. A comment that never ends is left to be refused."""
    if comment[0].startswith("/*") and not comment[0][2:].endswith("*/"):
        return comment[0]
    return " " + "\n" * comment[0].count("\n")


def _parse_line(line: str, alone: bool) -> Iterator[tuple[str, int]]:
    """`alone` if it is the whole list, which then has no columns."""
    text = "=".join(part.strip() for part in line.lower().split("="))
    if any(bracket in _BRACKETS.sub("", text) for bracket in "[]"):
        raise ValueError("the brackets do not pair up: write a range as gpu[01-04,07]")
    if grid_engine := _GRID_ENGINE.fullmatch(text):
        text = grid_engine[1]
    words = _ENTRY.findall(re.sub(r"\sbinding=\S*", "", text))  # MPICH's may hold commas
    entries: list[list[str]] = []  # each a host, then what is said about it
    for word in words:
        if "=" not in word and not _NUMBER.fullmatch(word):
            entries.append([word])
        elif entries:
            entries[-1].append(word)
        else:
            raise ValueError("begin the line with a host")
    split = [_split_slots(entry[0].rpartition("@")[2]) for entry in entries]
    said = [[*slots, *entry[1:]] for (_, slots), entry in zip(split, entries, strict=True)]
    if len(entries) > 1 and not all(said):
        spaced = "," not in _BRACKETS.sub("", text)
        columns.check_all_are_hosts([pattern for pattern, _ in split], spaced, alone)
    for (pattern, after_colon), details in zip(split, said, strict=True):
        if [count.lstrip("0") for count in after_colon] == [str(limits.CONTROL_PORT)]:
            raise ValueError(
                "a number after the colon is a slot count, and this one is rml's port: "
                "remove it, as all hosts use the port of --listen"
            )
        slots = _slots(details)
        for host in _expand(pattern):
            yield host, slots


def _split_slots(entry: str) -> tuple[str, list[str]]:
    """MPICH's host:4 gives slots, not a port. Slurm's host files have host*4."""
    if ip_version(entry) == 6:
        return entry, []
    if (found := re.fullmatch(r"\[(.*)\](?::(.*))?", entry)) and ip_version(found[1]) == 6:
        return found[1], [] if found[2] is None else [found[2]]
    host, colon, slots = entry.replace("*", ":").partition(":")
    return host, [slots] if colon else []


def _slots(details: Iterable[str]) -> int:
    counts, most = [], []
    for detail in details:
        key, equals, value = detail.rpartition("=")
        if not equals or key in _SLOT_KEYS:
            counts.append(value)
        elif key in _MOST_SLOT_KEYS:
            most.append(value)
        elif key not in _OTHER_KEYS:
            raise ValueError(f"{key!r:.40} is not known: write slots=N")
    if len(counts) > 1:
        raise ValueError("the slots are given twice: keep one count")
    text = (counts or most or ["1"])[0]
    if not _NUMBER.fullmatch(text) or not 1 <= int(text) <= limits.HOST_SLOTS:
        raise ValueError(f"slots must be a whole number from 1 to {limits.HOST_SLOTS}")
    return int(text)


def _expand(pattern: str) -> Iterator[str]:
    """The names in rack[1-2]n[01-03,07]-ib. They are counted before any is made."""
    if ip_version(pattern) == 6:
        yield pattern
        return
    if (ends := _SPELT_OUT.fullmatch(pattern)) and int(ends[2]) < int(ends[3]):
        raise ValueError(f"write that range as {ends[1]}[{ends[2]}-{ends[3]}]")
    pieces = _BRACKETS.split(pattern)  # text, ranges, text, ...
    groups = [[_span(item) for item in group.split(",")] for group in pieces[1::2]]
    total = math.prod(sum(len(numbers) for numbers, _ in group) for group in groups)
    if total > limits.HOSTS:
        raise ValueError(f"the range is too large: the limit is {limits.HOSTS} hosts")
    choices = [[f"{n:0{width}}" for numbers, width in group for n in numbers] for group in groups]
    for chosen in itertools.product(*choices):
        pieces[1::2] = chosen
        host = "".join(pieces)
        if not _NAME.fullmatch(host) or host.isdecimal():
            raise ValueError(f"{host!r:.80} is no host name: use letters, digits, '.', '-' and '_'")
        yield check_host(host)


def _span(item: str) -> tuple[range, int]:
    """The numbers of 001-003, and the width that they are padded to."""
    ends = [end.strip() for end in item.split("-")]
    if len(ends) > 2 or not all(map(_NUMBER.fullmatch, ends)):
        raise ValueError(f"{item!r:.40} is no range: write numbers, as in gpu[01-04,07]")
    if int(ends[0]) > int(ends[-1]):
        raise ValueError(f"the range {item} runs backwards: put the lower number first")
    return range(int(ends[0]), int(ends[-1]) + 1), len(ends[0])
