"""Runs the compiled code under AddressSanitizer and UBSan. Needs clang and atheris.

    python -m tests.fuzz [--seconds N | --runs N] [--seed N] [rings] [frames] [tests]

`rings` and `frames` fuzz the ring readers and the frame parser, guided by coverage. An input that
fails is kept in build/fuzz, and `--replay FILE` with its target runs it again. `tests` are the
property tests and the simulations. All use a copy of the package in build/sanitized.
"""

import argparse
import importlib.util
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SANITIZED = ROOT / "build" / "sanitized"
TARGETS = ("rings", "frames", "tests")
TESTS = ["formats", *(f"protocol/test_{name}.py" for name in ("calls", "flows", "simulated"))]

SANITIZERS = "-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
# The providers' modules need a real libfabric, which none of the targets opens.
BUILD = """
import setup
sources = [path for path in setup.cython_sources() if "providers" not in path.parts]
setup.build_in_place([setup.rings(), *setup.compiled(sources)])
"""


def build():
    """The copies keep their times, so only what has changed is compiled again."""
    shutil.rmtree(SANITIZED / "rml", ignore_errors=True)
    shutil.copytree(ROOT / "rml", SANITIZED / "rml", ignore=shutil.ignore_patterns("*.so"))
    shutil.copy2(ROOT / "setup.py", SANITIZED)
    shutil.copytree(ROOT / "build/cython", SANITIZED / "build/cython", dirs_exist_ok=True)
    for name in "tests", "docs":
        (SANITIZED / name).unlink(missing_ok=True)
        (SANITIZED / name).symlink_to(ROOT / name)
    tools = {"CC": "clang", "LDSHARED": "clang -shared", "CFLAGS": f"-O0 -w {SANITIZERS}"}
    subprocess.run([sys.executable, "-c", BUILD], cwd=SANITIZED, env=os.environ | tools, check=True)


def corpus(folder, seed):
    """Random inputs to start from. Each is a long script, as setting up costs the most."""
    folder.mkdir()
    chance = random.Random(seed)
    for number in range(16):
        (folder / str(number)).write_bytes(chance.randbytes(256 << number % 5))
    return folder


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--runs", type=int, help="inputs for each target, in place of a time")
    parser.add_argument("--seed", type=int, default=random.randrange(1, 2**31))
    parser.add_argument("--replay", type=Path, metavar="FILE")
    options = parser.parse_args()
    if set(options.targets) - set(TARGETS):
        parser.error(f"the targets are {', '.join(TARGETS)}")
    if min(options.seconds, options.seed, 1 if options.runs is None else options.runs) < 1:
        parser.error("the seconds, the runs and the seed must be 1 or more")
    end = f"-runs={options.runs}" if options.runs else f"-max_total_time={options.seconds}"
    atheris = importlib.util.find_spec("atheris")
    if atheris is None or shutil.which("clang") is None:
        sys.exit("fuzzing needs clang and atheris; `make fuzz` installs them")
    findings = ROOT / "build" / "fuzz"
    findings.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "LD_PRELOAD": str(Path(atheris.origin).parents[1] / "asan_with_fuzzer.so"),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32",
        "PYTHONHASHSEED": "0",
        "PYTHONMALLOC": "malloc",  # so that the sanitizer sees the ends of Python's objects
    }
    build()
    with tempfile.TemporaryDirectory(prefix="rml-fuzz-") as scratch:
        for target in options.targets or TARGETS:
            if target == "tests":
                paths = [f"tests/{name}" for name in TESTS]
                command = [sys.executable, "-m", "tests.fuzz.sanitized", "-q", *paths]
                if subprocess.run(command, cwd=SANITIZED, env=environment).returncode:
                    sys.exit("tests: failed")
                continue
            command = [sys.executable, "-m", "tests.fuzz.engine", target]
            command += [end, f"-seed={options.seed}", "-max_len=4096", "-len_control=0"]
            command += ["-timeout=30", f"-artifact_prefix={findings}/{target}-"]
            replay = options.replay and options.replay.resolve()
            command += [replay or corpus(Path(scratch, target), options.seed)]
            if subprocess.run(command, cwd=SANITIZED, env=environment).returncode:
                sys.exit(f"{target}: failed with seed {options.seed}; the input is in {findings}")
            print(f"{target}: nothing found")


main()
