"""Where a setting comes from: a flag, else an RML_* variable, the TOML file or its default."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rml.bootstrap.textfile import read_text
from rml.daemon.config import memory, values, variables
from rml.daemon.config.settings import OPTIONS, Option, Settings, check_relations
from rml.errors import SetupError

FLAG, DEFAULT = "flag", "default"
CONFIG_VARIABLE = "RML_CONFIG"

_BY_NAME = {option.item: option for option in OPTIONS.values() if option.item} | OPTIONS


class Loaded(NamedTuple):
    settings: Settings
    origins: dict[str, str]  # by key: FLAG, the variable, the file or DEFAULT


class _Given(NamedTuple):
    option: Option
    raw: object
    origin: str
    label: str  # how an error names it
    folder: str = ""  # what a relative path starts from


def load(flags: Mapping[str, object], env: Mapping[str, str], config: str | None = None) -> Loaded:
    """Combine the sources. A wrong value is refused even where another source overrides it."""
    config = config or env.get(CONFIG_VARIABLE)
    chosen: dict[str, Any] = {}
    origins = dict.fromkeys(OPTIONS, DEFAULT)
    for given in (*(_from_file(config) if config else ()), *_from_env(env), *_from_flags(flags)):
        chosen[given.option.key] = _read(given, env)
        origins[given.option.key] = given.origin
    if (allowed := memory.allowance()) is not None:
        for key, size in memory.lowered_defaults(chosen, allowed).items():
            chosen[key], origins[key] = size, f"{DEFAULT} in {values.show_size(allowed)} of memory"
    settings = Settings(**chosen)
    check_relations(settings, origins)
    return Loaded(settings, origins)


def without_settings(env: Mapping[str, str]) -> dict[str, str]:
    """The environment for a daemon whose settings all come from flags."""
    ours = {CONFIG_VARIABLE, *(f"RML_{name.upper()}" for name in _BY_NAME)}
    return {name: value for name, value in env.items() if name not in ours}


def nearest(word: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(valid), n=1, cutoff=0)[0]


def _read(given: _Given, env: Mapping[str, str]) -> Any:
    option, prefix = given.option, given.option.kind.path_after

    def anchor(text: str | None) -> str | None:
        if text is None or prefix is None or not text.startswith(prefix):
            return text
        if not given.folder:
            variables.refuse_unexpanded(text.removeprefix(prefix))
        return prefix + os.path.join(given.folder, text.removeprefix(prefix))

    try:
        value = option.read(variables.expand(given.raw, env) if given.folder else given.raw)
        return tuple(map(anchor, value)) if option.kind.many else anchor(value)
    except ValueError as error:
        raw = given.raw
        if isinstance(raw, list | tuple):
            raw = raw[0] if len(raw) == 1 else list(raw)
        raise SetupError(f"{given.label}: {raw!r:.200} will not do", str(error)) from None


def _from_flags(flags: Mapping[str, object]) -> Iterator[_Given]:
    for key, raw in flags.items():
        if key not in _BY_NAME:
            raise SetupError(
                f"there is no setting {key!r}", f"the nearest is {nearest(key, OPTIONS)}"
            )
        yield _Given(_BY_NAME[key], raw, FLAG, _BY_NAME[key].flag)


def _from_env(env: Mapping[str, str]) -> Iterator[_Given]:
    for variable, raw in sorted(env.items()):
        if not variable.startswith("RML_") or not raw.strip():
            continue
        name = variable.removeprefix("RML_").lower()
        if name in _BY_NAME:
            yield _Given(_BY_NAME[name], raw, variable, variable)
        # Jobs and builds have RML_* variables of their own, so only a near miss is an error.
        elif difflib.get_close_matches(name, OPTIONS, n=1, cutoff=0.9):
            meant = f"RML_{nearest(name, OPTIONS).upper()}"
            raise SetupError(f"{variable} is not a setting", f"unset it, or use {meant}")


def _from_file(path: str) -> Iterator[_Given]:
    folder = os.path.dirname(os.path.abspath(path))
    seen: dict[str, str] = {}
    text = read_text(path, "settings file")
    for key, raw in _parse_toml(path, text).items():
        name = key.lower().replace("-", "_")
        if isinstance(raw, dict):
            raise SetupError(
                f"{path}: settings have no sections", f"remove the heading [{key!s:.80}]"
            )
        if name not in _BY_NAME:
            close = nearest(name, OPTIONS)
            raise SetupError(
                f"{path}: unknown key {key!r:.80}", f"the nearest valid key is {close}"
            )
        option = _BY_NAME[name]
        if seen.setdefault(option.key, key) != key:
            raise SetupError(f"{path}: {seen[option.key]} and {key} are one setting", "keep one")
        line = re.search(rf"^[ \t]*[\"']?{re.escape(key)}[\"']?[ \t]*=[ \t]*([^\s#]*)", text, re.M)
        where = f"{path}, line {text.count(chr(10), 0, line.start()) + 1}" if line else path
        if line and type(raw) is int and option.kind.is_text:
            raw = line[1]  # 0x10 is a name, and not 16
        yield _Given(option, raw, path, f"{where}: {key}", folder)


def _parse_toml(path: str, text: str) -> dict[str, Any]:
    import tomli  # tomllib's errors have no line number before Python 3.14

    try:
        return tomli.loads(text, parse_float=str)  # 1.10 may be a name
    except (ValueError, RecursionError) as error:
        line = text.rstrip().split("\n")[: getattr(error, "lineno", None)][-1]
        raise SetupError(
            f"{path}: not TOML: {error}: {line.strip()!r:.120}",
            'write each setting once, as key = "value"',
        ) from None
