"""Makes the blocking client from the async one.

    scripts/unasync.py            writes it
    scripts/unasync.py --check    fails if it is stale

A statement or decorator whose first line ends in `# async only` is left out. The rest is rewritten
by RULES, and laid out by ruff.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

FACES = Path(__file__).resolve().parent.parent / "rml" / "client" / "faces"
SOURCE, TARGET = FACES / "awaiting.py", FACES / "blocking.py"

HEAD = '''\
# Generated from awaiting.py by scripts/unasync.py. Edit that file, and run `make format`.
"""The blocking client. Threads may share one."""
'''
ASYNC_ONLY = "# async only"
RULES = {
    r"\b(async|await) ": "",
    r"\b__a(enter|exit)__\b": r"__\1__",
    r"\bAsyncIterator\b": "Iterator",
    r"\bRepeating\((.*)\)$": r"iter(\1, None)",
    r"\btask_wait\b": "thread_wait",
}


def unasync(source: str) -> str:
    lines, module = source.splitlines(), ast.parse(source)
    left_out = set(range(module.body[0].end_lineno))  # the docstring
    for node in ast.walk(module):
        if hasattr(node, "lineno") and lines[node.lineno - 1].endswith(ASYNC_ONLY):
            left_out.update(range(node.lineno - 1, node.end_lineno))
    text = "\n".join(line for index, line in enumerate(lines) if index not in left_out)
    for pattern, replacement in RULES.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    text = ruff(HEAD + text, "check", "--select=I", "--fix-only", "--quiet")
    return ruff(text, "format", "--config=format.skip-magic-trailing-comma=true", "--quiet")


def ruff(text: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, f"--stdin-filename={TARGET}"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    text = unasync(SOURCE.read_text())
    if sys.argv[1:] != ["--check"]:
        TARGET.write_text(text)
    elif text != TARGET.read_text():
        sys.exit(f"{TARGET.name} is stale: make the change in {SOURCE.name}, and run `make format`")


if __name__ == "__main__":
    main()
