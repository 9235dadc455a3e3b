import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rml.bootstrap.hostlist import batch_hosts, parse_hosts, read_hostfile
from rml.daemon.startup import _seeds
from rml.errors import SetupError
from tests.support.launching import finish


def brief(hosts):
    return " ".join(f"{host}={slots}" for host, slots in hosts)


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("b slots=4 max_slots=8\nme@a  SLOTS = 2\nc max-slots=3\nd", "b=4 a=2 c=3 d=1"),
        ("b:4\na:2 ifhn=a-ib binding=user:0,1\n10.0.0.1:3", "b=4 a=2 10.0.0.1=3"),
        ("b\nb\na\nB\n", "b=3 a=1"),
        ("b 4 a 2", "b=4 a=2"),
        ("b 4 all.q@b UNDEFINED\na 2 all.q@a 0,1:0,2", "b=4 a=2"),
        ("b 4 all.q@b\na 8 x.q@a NULL", "b=4 a=8"),
        ("b*4\nn[1-2]*2", "b=4 n1=2 n2=2"),
        ("b // c\n/* d\n# e */ a/**/slots=2 # /*\nf", "b=1 a=2 f=1"),
        ("gpu[001-003,007]", "gpu001=1 gpu002=1 gpu003=1 gpu007=1"),
        ("n[9-10],login,m[2, 1]-ib.x", "n9=1 n10=1 login=1 m2-ib.x=1 m1-ib.x=1"),
        ("r[1-2]n[08-09]:2", "r1n08=2 r1n09=2 r2n08=2 r2n09=2"),
        ("n[1-2] slots=3\nn1", "n1=4 n2=3"),
        ("fd00::1\n[fd00::2]:4\nfd00::3 slots=2", "fd00::1=1 fd00::2=4 fd00::3=2"),
        ("# all\n\n \ta # first [\n", "a=1"),
        ("HOSTNAMES\nn1\nn2", "n1=1 n2=1"),
        ("NODELIST CPUS\nn[1-2] 8", "n1=8 n2=8"),
        ("Host name,Slots\nn1,4\nn2,2,", "n1=4 n2=2"),
        ('"Host";"Slots"\n"n1";4', "n1=4"),
        ("FQDN\nn1.site", "n1.site=1"),
        ("Computer\nn1", "n1=1"),
        ("n1,n2\nn3,n4", "n1=1 n2=1 n3=1 n4=1"),
        ("host", "host=1"),
        ("node slots=1\nhost", "node=1 host=1"),
        ("head n1 n1", "head=1 n1=2"),
        ("n1 n2\nn[3-4] n5\nlogin,gpu1", "n1=1 n2=1 n3=1 n4=1 n5=1 login=1 gpu1=1"),
        (
            "10.0.0.[1-2]\n10-0-0-3\nn01-03\nn1 7437",
            "10.0.0.1=1 10.0.0.2=1 10-0-0-3=1 n01-03=1 n1=7437",
        ),
    ],
)
def test_each_dialect(text, hosts):
    assert brief(parse_hosts(text, "f")) == hosts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_from_any_editor(tmp_path, encoding, end):
    path = tmp_path / "hosts"
    path.write_bytes(end.join(["B\xa0slots=2 # café", "", "a:3"]).encode(encoding))
    assert brief(read_hostfile(path)) == "b=2 a=3"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("n[1-", "brackets"),
        ("n1]", "brackets"),
        ("n[[1]]", "brackets"),
        ("n[]", "no range"),
        ("n[a-c]", "no range"),
        ("n[5-1]", "backwards"),
        ("n[0-999999999999]", "too large"),
        ("a[0-999]b[0-999]c[0-999]", "too large"),
        ("a[1-60000],b[1-60000]", "too long"),
        ("n:0", "slots"),
        ("/* never closed", "slots"),
        ("n:x", "slots"),
        ("n slots=-1", "slots"),
        ("n slot=4", "slots=N"),
        ("n:2 slots=4", "twice"),
        ("n1 idle", "is a state"),
        ("host,slots", "stands above it"),
        ("n1,4,mix", "is a state"),
        ("n1 gpu", "no slot count"),
        ("10.0.0.1 n1", "no slot count"),
        ("n1,10.0.0.1", "no slot count"),
        ("n01..n03", r"as n\[01-03\]"),
        ("n01-n03", r"as n\[01-03\]"),
        ("r1n01-r1n03", r"as r1n\[01-03\]"),
        ("a..b", "two dots"),
        ("10.0.0.1-2", "no IPv4"),
        ("10.0.0.256", "no IPv4"),
        ("10.0.0.[255-256]", "no IPv4"),
        ("n1:7437", "rml's port"),
        ("[fd00::1]:7437", "rml's port"),
        ("slots=4", "begin the line with a host"),
        ("-oProxyCommand", "no host name"),
        ("n\x1b;reboot", "no host name"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(line, cause):
    with pytest.raises(SetupError, match=f"^hosts, line 3: .*{cause}") as refusal:
        parse_hosts(f"good /*\n*/\n{line}\n", "hosts")
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node\nn1", "if it is a heading"),
        ("NODELIST NODES PARTITION STATE\nn1 1 debug* idle", "other columns"),
        (
            "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ndebug up infinite 1 idle n1",
            "other col",
        ),
        ("host,rack\nn1,r1", "other columns"),
        ("n1 planned", "is a state"),
        ("n1 gpu", "no slot count"),
        ("n1 64G", "no slot count"),
        ("n01 to n03", "no slot count"),
        ("n1,gpu\nn2,gpu", "no slot count"),
        ("n1;rack1\nn2;rack2\n", "no slot count"),
        ("10.0.0.1 n1", "no slot count"),
    ],
)
def test_a_table_is_not_taken_for_a_list(text, cause):
    with pytest.raises(SetupError, match=f"^hosts, line 1: .*{cause}"):
        parse_hosts(text, "hosts")


@pytest.mark.parametrize("row", ["Total,12", "n2,NaN", "n2,about 4"])
def test_below_a_heading_each_row_is_one_host(row):
    with pytest.raises(SetupError, match=r"^hosts, line 3: .*no row of a host"):
        parse_hosts(f"host,slots\nn1,4\n{row}", "hosts")


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text("ab019[],-:=@#/* \n", max_size=14))
def test_any_text_is_refused_or_reads_back_the_same(text):
    try:
        hosts = parse_hosts(text, "f")
    except SetupError:
        return
    assert parse_hosts("\n".join(f"{host} slots={slots}" for host, slots in hosts), "f") == hosts


def test_batch_systems(tmp_path):
    slurm = {"SLURM_JOB_NODELIST": "n[1-3]", "SLURM_JOB_CPUS_PER_NODE": "8(x3)"}
    assert brief(batch_hosts(slurm | {"SLURM_TASKS_PER_NODE": "4(x2),1"})) == "n1=4 n2=4 n3=1"
    assert brief(batch_hosts(slurm | {"SLURM_TASKS_PER_NODE": "1"})) == "n1=8 n2=8 n3=8"
    assert brief(batch_hosts({"LSB_MCPU_HOSTS": "b 1 a 16 "})) == "b=1 a=16"
    assert brief(batch_hosts({"LSB_HOSTS": "n1 head head"})) == "n1=1 head=2"
    (tmp_path / "nodes").write_text("a\na\nb\n")
    assert brief(batch_hosts({"PBS_NODEFILE": str(tmp_path / "nodes")})) == "a=2 b=1"
    with pytest.raises(SetupError, match="name a host file"):
        batch_hosts({})


def test_the_command():
    command = [sys.executable, "-m", "rml_cli", "hosts", "--json", "-"]
    found = json.loads(finish(command, input="b:2\na\n").stdout)
    assert found == [{"host": "b", "slots": 2}, {"host": "a", "slots": 1}]
    refused = finish(command, input="# nothing\n")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)


def test_listed_nodes_meet_through_the_first_few_hosts():
    listed = [f"n{number}" for number in range(100)]
    assert _seeds(listed, "n1", 7437) == [f"n{number}:7437" for number in (0, 2, 3, 4, 5, 6, 7)]
