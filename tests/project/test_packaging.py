"""Each way of installing, into a clean environment outside the checkout, without root."""

import functools
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("packaging")]

# Root's files stay readable there, as the interpreters may be among them, but its powers are gone.
UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []

WHERE_IS_LIBFABRIC = """
from rml.testing import cluster
with cluster(1) as (node,):
    print(open(f"/proc/{node.pid}/maps").read())
"""


def run(*command, cwd, check=True, prefix=UNPRIVILEGED, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [*prefix, *map(str, command)],
        cwd=cwd,
        env=env | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == check, done.stdout
    return done.stdout


@functools.cache
def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    installed = sorted(pyenv.glob(f"versions/{version}.*/bin/python"))
    probe = f"import ensurepip, sys; assert sys.version.startswith('{version}.')"
    for python in filter(None, [sys.executable, shutil.which(f"python{version}"), *installed]):
        if subprocess.run([python, "-c", probe], capture_output=True).returncode == 0:
            return python
    return None


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The checkout's present files as a repository, and an sdist and a wheel made from it."""
    if UNPRIVILEGED and subprocess.run([*UNPRIVILEGED, "true"]).returncode:
        pytest.skip("running as root, with no right to make a user namespace")
    folder = tmp_path_factory.mktemp("sources")
    clone = folder / "clone"
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT, prefix=[])
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run("git", *step, cwd=clone)
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, clone, cwd=folder)
    (sdist,) = folder.glob("*.tar.gz")
    run("tar", "--extract", "--no-same-owner", "--file", sdist, cwd=folder)
    unpacked = folder / sdist.name.removesuffix(".tar.gz")
    assert sources_in(unpacked) == sources_in(clone)
    # Cython takes minutes, and would write the same C again. The git URL's test lets it.
    shutil.copytree(ROOT / "build/cython", unpacked / "build/cython")
    run(
        "find", unpacked / "build/cython", "-exec", "touch", "-d", "tomorrow", "{}", "+", cwd=folder
    )
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, unpacked, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return {"git": f"git+file://{clone}", "sdist": sdist, "wheel": wheel}


def sources_in(tree):
    return {path.relative_to(tree) for path in tree.glob("rml/**/*") if path.is_file()}


def install(folder, source, python=sys.executable, **options):
    run(python, "-m", "venv", "--without-pip", "env", cwd=folder)
    # Dependencies may come from the cache, but a wheel built for another test must not.
    fresh = shutil.copy(source, folder) if isinstance(source, Path) else source
    pip = sys.executable, "-m", "pip", "--python", "env/bin/python"
    return run(*pip, "install", "--no-compile", fresh, cwd=folder, **options)


def run_main_job(folder):
    shutil.copy(ROOT / "examples/demo.py", folder)
    assert "every message arrived intact" in run("env/bin/python", "demo.py", cwd=folder)


# The one wheel, which is built from the sdist, has to serve every Python.
@pytest.mark.parametrize(
    "version",
    [*(pytest.param(each, marks=pytest.mark.lengthy) for each in ("3.11", "3.12")), "3.13"],
)
def test_it_installs_and_runs(sources, tmp_path, version):
    python = find_python(version) or pytest.skip(f"no Python {version} on PATH or in pyenv")
    install(tmp_path, sources["wheel"], python)
    run_main_job(tmp_path)
    report = run("env/bin/rml-cli", "providers", cwd=tmp_path)
    assert "tcp" in report and "(the site's)" in report
    assert "peer_timeout" in run("env/bin/rmld", "--check", cwd=tmp_path)


def test_the_wheel_is_typed_and_holds_only_our_packages(sources):
    assert "-cp311-abi3-" in sources["wheel"].name
    names = zipfile.ZipFile(sources["wheel"]).namelist()
    packages = {name.split("/")[0] for name in names if ".dist-info" not in name}
    assert packages == {"rml", "rml_cli", "rmld"}
    assert "rml/py.typed" in names
    extensions = [name for name in names if name.endswith(".abi3.so")]
    declared = {path.relative_to(ROOT).with_suffix("") for path in ROOT.glob("rml/**/*.pxd")}
    declared.remove(Path("rml/formats/copying"))  # it declares headers alone
    assert {f"{module}.abi3.so" for module in declared} < set(extensions)
    modules = [name.removesuffix(".abi3.so") for name in extensions]
    assert all(f"{module}.py" in names or f"{module}.pyi" in names for module in modules)


def test_metrics_without_their_extra_say_what_to_install(sources, tmp_path):
    install(tmp_path, sources["wheel"])
    command = ["env/bin/rmld", "--metrics", "127.0.0.1:9437", "--socket", "rmld.sock"]
    (line,) = run(*command, cwd=tmp_path, check=False, XDG_CONFIG_HOME=str(tmp_path)).splitlines()
    assert "prometheus-client" in line


@pytest.mark.lengthy
def test_a_git_url_builds_with_libfabric_under_another_prefix(sources, tmp_path):
    libraries = sorted(Path("/usr").glob("lib*/**/libfabric.so*"))
    if not libraries:
        pytest.skip("no libfabric under /usr to copy")
    prefix = tmp_path / "libfabric"
    shutil.copytree("/usr/include/rdma", prefix / "include/rdma")
    (prefix / "lib").mkdir()
    for library in libraries:
        shutil.copy(library, prefix / "lib", follow_symlinks=False)
    install(tmp_path, sources["git"], LIBFABRIC_PREFIX=str(prefix))
    run_main_job(tmp_path)
    maps = run("env/bin/python", "-c", WHERE_IS_LIBFABRIC, cwd=tmp_path, LD_LIBRARY_PATH="")
    assert f"{prefix}/lib/libfabric.so" in maps


@pytest.mark.lengthy
def test_missing_headers_say_what_to_install(sources, tmp_path):
    hide = 'mount -t tmpfs none /usr/include/rdma && exec "$@"'
    hidden = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "-"]
    if subprocess.run([*hidden, "true"], capture_output=True).returncode:
        pytest.skip("no right to make a mount namespace, in which to hide the headers")
    complaint = install(tmp_path, sources["sdist"], prefix=hidden, check=False, LIBFABRIC_PREFIX="")
    assert "install libfabric-dev" in complaint


@pytest.mark.lengthy
def test_make_demo_sets_up_a_fresh_clone_and_rebuilds_after_a_change(sources, tmp_path):
    run("git", "clone", sources["git"].removeprefix("git+"), ".", cwd=tmp_path)
    assert "every message arrived intact" in run("make", "demo", cwd=tmp_path)
    assert run("make", "--silent", "setup", cwd=tmp_path) == ""
    with (tmp_path / "rml/daemon/pacing.py").open("a") as source:
        source.write("this_change_was_compiled\n")
    assert "this_change_was_compiled" in run("make", "setup", cwd=tmp_path, check=False)
