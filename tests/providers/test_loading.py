"""Which libfabric a process gets. tests/project/test_wheel.py tries the same with a real wheel."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from rml.providers.pyfabric import library
from tests.support.compiling import build_library

# This machine has a libfabric, so the site's goes by another name here. Each case gets a process.
SITE = "libsite.so.1"
LOAD = f"""
import ctypes, dataclasses, json, os, pathlib, sys
from rml.errors import SetupError
from rml.providers.pyfabric import loading

loading.SONAME, loading.BUNDLED = {SITE!r}, pathlib.Path("bundled.so").absolute()
for earlier in sys.argv[1:]:
    ctypes.CDLL(earlier, os.RTLD_GLOBAL)
try:
    print(json.dumps(dataclasses.asdict(loading.load())))
except SetupError as error:
    print(json.dumps(str(error)))
"""
STAND_IN = """
unsigned fi_version(void) { return MAJOR << 16 | MINOR; }
char fi_strerror, fi_tostr, fi_getinfo, fi_dupinfo, fi_freeinfo, fi_fabric;
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")

    def build(name, major, minor, *flags, source=STAND_IN):
        version = f"-DMAJOR={major}", f"-DMINOR={minor}"
        build_library(name, *version, *flags, source=source, cwd=folder)

    build("oldest", 1, 17, f"-Wl,-soname,{SITE}")
    build("old", 1, 9)
    build("new", 2, 1)
    build("foreign", 0, 0, "-Wl,-soname,libdriver.so.1", source="char other;")
    build("lacking", 2, 1, "-Wl,--no-as-needed", "foreign")
    (folder / "junk").write_text("not a library " * 100)
    return folder


@pytest.fixture
def load(built, tmp_path):
    def load(choice="", *earlier, site=None, bundled="new"):
        for source, name in (site, SITE), (bundled, "bundled.so"):
            if source:
                (tmp_path / name).symlink_to(built / source)
        env = os.environ | {"RML_LIBFABRIC": str(choice), "LD_LIBRARY_PATH": str(tmp_path)}
        command = [sys.executable, "-c", LOAD, *earlier]
        return json.loads(subprocess.check_output(command, env=env, cwd=tmp_path))

    return load


@pytest.mark.parametrize(
    ("choice", "site", "origin", "file"),
    [
        ("", "oldest", "site", "oldest"),
        ("", None, "bundled", "new"),
        ("bundled", "junk", "bundled", "new"),
    ],
)
def test_the_site_s_comes_first(load, built, choice, site, origin, file):
    version = {"oldest": "1.17", "new": "2.1"}[file]
    expected = {"origin": origin, "path": str(built / file), "version": version}
    assert load(choice, site=site) == expected


@pytest.mark.parametrize(
    ("site", "cause"),
    [
        ("old", "too old: version 1.9"),
        ("junk", "invalid ELF header"),
        ("lacking", "libdriver.so.1: cannot open"),
        ("foreign", "no fi_version"),
        ("removed", f"/{SITE}: cannot open"),
    ],
)
def test_a_site_s_that_will_not_do_is_never_passed_over(load, site, cause):
    error = load(site=site)
    assert cause in error and "`bundled`" in error


@pytest.mark.parametrize(
    ("choice", "bundled", "cause"),
    [
        ("", None, f"has no {SITE}"),
        ("site", "new", f"has no {SITE}"),
        ("bundled", None, "built from source"),
        ("bundeld", "new", "'bundeld' leads to no libfabric"),
    ],
)
def test_one_that_is_not_there_is_not_replaced(load, choice, bundled, cause):
    assert cause in load(choice, bundled=bundled)


def test_a_prefix_wins_over_the_site_s(load, built, tmp_path):
    (tmp_path / "prefix/lib64").mkdir(parents=True)
    file = shutil.copy(built / "new", tmp_path / "prefix/lib64" / SITE)
    assert load("prefix", site="oldest") == {"origin": "named", "path": str(file), "version": "2.1"}


def test_one_that_mpi_has_loaded_counts_as_the_site_s(load, built):
    assert load("", built / "oldest", site="new")["path"] == str(built / "oldest")


def test_a_named_one_is_not_mixed_with_mpi_s(load, built):
    assert f"already uses {built / 'oldest'}" in load(built / "new", built / "oldest")


def test_the_providers_command_says_which_was_loaded():
    command = [sys.executable, "-m", "rml_cli", "providers"]
    env = os.environ | {"RML_LIBFABRIC": library.path()}
    last = subprocess.check_output(command, env=env, text=True).splitlines()[-1]
    found = f"version {library.version()}, {library.path()}"
    assert last == f"libfabric: {found} (named by RML_LIBFABRIC)"
