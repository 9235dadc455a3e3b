"""The manual's examples run, and its links lead somewhere."""

import ast
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
EXAMPLES = [
    pytest.param(code, id=f"{page}-{number}", marks=[pytest.mark.slow] * (number > 1))
    for page in ("README.md", "docs/guide.md")
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(code)
    command = [sys.executable, script]
    if "world()" in code:
        launcher = [sys.executable, "-m", "rml_cli", "run", "--local-daemons", "2"]
        command = [*launcher, "--per-node", "2", "--", *command]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert bool(ended.stdout) == ("print(" in code)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page.parent / target if target else page, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text())
    ]
    assert links
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_architecture_names_only_what_is_there():
    page, source = (ROOT / "docs/architecture.md").read_text(), ROOT / "rml"
    paths = re.findall(r"`([\w/]+/\w+\.py)`", page)
    assert paths and [path for path in paths if not (source / path).exists()] == []
    methods = {
        f"{kind.name}.{method.name}"
        for path in source.rglob("*.py*")
        if path.suffix in (".py", ".pyi")
        for kind in ast.parse(path.read_text()).body
        if isinstance(kind, ast.ClassDef)
        for method in kind.body
        if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    named = set(re.findall(r"`(_?[A-Z]\w+\.\w+)`", page))
    assert named and named - methods == set()
