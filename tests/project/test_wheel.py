"""The manylinux wheel, as a user gets it. scripts/wheel builds it, and runs these.

$RML_TEST_BARE is a prefix with Python, a shell, bubblewrap, and the oldest glibc that the wheel
serves."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from rml.providers.pyfabric import library
from tests.support import ROOT
from tests.support.marks import lengthy

WHEEL = Path(os.environ.get("RML_TEST_WHEEL", ""))
BARE = Path(os.environ.get("RML_TEST_BARE", ""))

pytestmark = [
    *lengthy,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not WHEEL.name, reason="needs the manylinux wheel: run make wheel"),
]

MIXED = """
import rml
with rml.testing.cluster(1) as nodes:
    nodes.add(prefix=["env", "RML_LIBFABRIC=bundled"])
    with rml.connect(socket=nodes[0].socket) as a, rml.connect(socket=nodes[1].socket) as b:
        for source, sink in (a, b), (b, a):
            source.send(sink.address, 0, b"x" * 3_000_000)
            assert sink.recv(timeout=60).data == b"x" * 3_000_000
        print(*(node.status()["libfabric"] for node in nodes))
"""
THEN_MPI = """
import ctypes
from rml.providers.pyfabric import library
print(library.version(), "%d.%d" % divmod(ctypes.CDLL("libfabric.so.1").fi_version(), 1 << 16))
"""


def run(*command, cwd, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_a_bare_machine(home, *command, cards=None):
    """It has glibc, a shell, Python and loopback: no compiler, headers, libfabric or root."""
    (libc,) = BARE.glob("*/sysroot/lib64/libc.so.6")
    return run(
        *(BARE / "bin/bwrap", "--unshare-user", "--uid", 1000, "--unshare-net", "--clearenv"),
        *("--ro-bind", libc.parent, "/lib64", "--symlink", "lib64", "/lib"),
        *("--ro-bind", BARE / "bin", BARE / "bin", "--ro-bind", BARE / "lib", BARE / "lib"),
        *("--symlink", BARE / "bin", "/bin", "--setenv", "PATH", "/bin"),
        *("--dev", "/dev", "--bind", "/proc", "/proc", "--dir", "/tmp", "--bind", home, home),
        *(["--ro-bind", cards, "/sys/class/infiniband"] if cards else []),
        *("--setenv", "HOME", home, "--chdir", home, *command),
        cwd=home,
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder whose `env` has the wheel, which pip installed on the bare machine."""
    home = tmp_path_factory.mktemp("home")
    machine, pip = os.uname().machine, [BARE / "bin/python", "-m", "pip"]
    (newest,) = re.findall(r"manylinux_2_(\d+)", WHEEL.name)
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, int(newest) + 1))]
    fitting = ["--only-binary=:all:", *(f"--platform={tag}_{machine}" for tag in tags)]
    tools = ["hypothesis", "numpy", "pytest", "pytest-timeout", "pytest-trio", "pytest-xdist"]
    tools += ["h11", "prometheus-client"]
    run(*pip, "download", "--dest", "index", *fitting, WHEEL, *tools, cwd=home)
    on_a_bare_machine(home, BARE / "bin/python", "-m", "venv", "env")
    install = ["env/bin/pip", "install", "--no-index", "--find-links", "index"]
    on_a_bare_machine(home, *install, "rml-ofi", *tools)
    return home


def test_the_bare_machine_has_the_oldest_glibc_that_the_wheel_claims(home):
    ask = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    version = on_a_bare_machine(home, "env/bin/python", "-c", ask).split()[1]
    assert f"-cp311-abi3-manylinux_{version.replace('.', '_')}_" in WHEEL.name


def test_it_runs_with_neither_compiler_nor_libfabric(home):
    shutil.copy(ROOT / "examples/demo.py", home)
    assert "every message arrived intact" in on_a_bare_machine(home, "env/bin/python", "demo.py")
    assert "(bundled with rml)" in on_a_bare_machine(home, "env/bin/rml-cli", "providers")


def test_doctor_finds_a_card_that_the_bundled_one_cannot_reach(home, tmp_path):
    (tmp_path / "mlx5_0/ports/1").mkdir(parents=True)
    (tmp_path / "mlx5_0/ports/1/state").write_text("4: ACTIVE\n")
    report = on_a_bare_machine(home, "env/bin/rml-cli", "doctor", "--json", cards=tmp_path)
    texts = {finding["subject"]: finding["text"] for finding in json.loads(report)}
    assert "(bundled with rml)" in texts["libfabric"]
    assert texts["provider tcp"].startswith("used")
    assert "mlx5_0 present, but the bundled libfabric cannot reach" in texts["RDMA hardware"]


def test_the_site_s_comes_first(home):
    entry = json.loads(run("env/bin/rml-cli", "providers", "--json", cwd=home))[0]
    assert (entry["libfabric"]["origin"], entry["libfabric"]["path"]) == ("site", library.path())


def test_a_site_s_module_wins_over_a_conda_environment_s(home, tmp_path):
    """conda's Python has the linker look in its own `lib` before it reads LD_LIBRARY_PATH."""
    (bundled,) = home.glob("env/lib/**/bundled/libfabric*")
    site = shutil.copy(library.path(), tmp_path / "libfabric.so.1")
    (conda_s := BARE / "lib/libfabric.so.1").symlink_to(bundled)
    try:
        for folder, expected in ("", bundled.resolve()), (tmp_path, site):
            report = run("env/bin/rml-cli", "providers", cwd=home, LD_LIBRARY_PATH=str(folder))
            assert f"{expected} (the site's)" in report
    finally:
        conda_s.unlink()


def test_both_work_in_one_cluster_and_in_one_process(home):
    site, bundled = run("env/bin/python", "-c", MIXED, cwd=home).split()
    assert site == library.version()
    loaded = run("env/bin/python", "-c", THEN_MPI, cwd=home, RML_LIBFABRIC="bundled")
    assert loaded.split() == [bundled, site]


@pytest.mark.parametrize(
    ("choice", "providers"), [("bundled", "tcp,tcp;ofi_rxm,shm"), ("site", "tcp")]
)
def test_the_data_path_conforms(home, tmp_path, choice, providers):
    """Without the sources beside them, the tests can only import the wheel."""
    shutil.copytree(ROOT / "tests", tmp_path / "tests")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    files = ["endpoint", "endpoint_faults", "conformance", "channel_conformance"]
    paths = [f"tests/providers/test_{name}.py" for name in files]
    paths += ["tests/client/regions/test_regions.py", "tests/cluster/test_strangers.py"]
    python = home / "env/bin/python"
    variables = {"RML_LIBFABRIC": choice, "RML_TEST_PROVIDERS": providers}
    run(python, "-m", "pytest", "-q", "-m", "slow or not slow", *paths, cwd=tmp_path, **variables)


def test_it_holds_one_other_library_with_its_licence():
    with zipfile.ZipFile(WHEEL) as wheel:
        names = wheel.namelist()
        (licence,) = (name for name in names if name.endswith("/LICENSE.libfabric"))
        assert b"Redistributions in binary form" in wheel.read(licence)
    others = [name for name in names if ".so" in name and not name.endswith(".abi3.so")]
    assert others == ["rml/providers/pyfabric/bundled/libfabric-rml.so.1"]


def test_nothing_in_it_looks_into_the_builder_s_folders(home):
    libraries = list(home.glob("env/lib/python*/site-packages/rml/**/*.so*"))
    dynamic = run("readelf", "--dynamic", *libraries, cwd=home)
    assert "NEEDED" in dynamic and not re.findall(r"\(R(?:UN)?PATH\).*", dynamic)
