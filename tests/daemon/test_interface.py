"""Reading HOST:PORT, and choosing an address on a machine with several."""

import json
import subprocess
import sys

import pytest

from rml.address import format_host_port
from rml.daemon.config.interface import choose, parse_host_port
from rml.errors import SetupError
from tests.support import netns


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Head.Example", ("head.example", 7)),
        (" 10.0.0.1:0\r\n", ("10.0.0.1", 0)),
        ("::1", ("::1", 7)),
        ("[fd00::1]", ("fd00::1", 7)),
        ("[fe80::1%Eth0]:65535", ("fe80::1%Eth0", 65535)),
    ],
)
def test_an_address_is_read_and_written(text, expected):
    assert parse_host_port(text, 7) == expected
    assert parse_host_port(format_host_port(*expected), 1) == expected


@pytest.mark.parametrize(
    "text",
    ["", ":80", "a:", "a:65536", "a:-1", "a:http", "a b", "a:1:2", "[::1", "tcp://a:1", "\0"],
)
def test_a_bad_address_is_one_line(text):
    with pytest.raises(ValueError, match=r"^bad (address|port)[^\n]*$"):
        parse_host_port(text, 7)


def test_what_cannot_be_advertised_is_refused():
    with pytest.raises(SetupError, match="cannot advertise"):
        choose("127.0.0.1", "0.0.0.0", [])


# A machine of its own, with no way out: a container bridge, a dead port and two networks.
MACHINE = """
hostname node7; mount --bind "$HOSTS" /etc/hosts; ip link set lo up
add() { ip link add $1 type veth peer name $1-peer; ip address add $2 dev $1; }
up() { ip link set $1 up; ip link set $1-peer up; }
add docker0 172.17.0.1/16; add dead0 10.9.0.7/24; add eth0 10.1.0.7/24; add ib0 10.2.0.7/24
up docker0; up eth0; up ib0; ip address add fd00:2::7/64 dev ib0 nodad
"""
ASK = """
import json, sys
from rml.daemon.config.interface import choose
print(json.dumps([choose(*case).address for case in json.loads(sys.argv[1])]))
"""


@pytest.fixture
def choices(tmp_path):
    unshare = ["unshare", "--net", "--mount", "--uts"]
    netns.require()

    def choices(cases, hosts="127.0.1.1 node7", extra=""):
        (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n10.2.0.1 head\n{hosts}\n")
        script = f'HOSTS=$1; shift\n{MACHINE}{extra}\nexec "$@"'
        ask = [sys.executable, "-c", ASK, json.dumps(cases)]
        command = [*unshare, "sh", "-ec", script, "sh", tmp_path / "hosts", *ask]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    return choices


def test_the_route_to_the_peers_decides_unless_a_setting_does(choices, tmp_path):
    (tmp_path / "address").write_text("10.2.0.3:4000\n")
    cases = [
        (("0.0.0.0", None, ["head:7437"]), "10.2.0.7"),
        (("0.0.0.0", None, ["node7", "10.2.0.9"]), "10.2.0.7"),
        (("0.0.0.0", None, [f"@{tmp_path}/missing", f"@{tmp_path}/address"]), "10.2.0.7"),
        (("0.0.0.0", None, ["127.0.0.1:9"]), "127.0.0.1"),
        (("::", None, ["[fd00:2::1]:9"]), "fd00:2::7"),
        (("node7", None, ["head"]), "10.2.0.7"),
        (("10.1.0.7", None, ["head"]), "10.1.0.7"),
        (("ib0", None, []), "10.2.0.7"),
        (("0.0.0.0", "eth0", ["head"]), "10.1.0.7"),
        (("0.0.0.0", "node7", ["head"]), "10.2.0.7"),
        (("0.0.0.0", None, ["node7"]), "10.1.0.7"),
        (("0.0.0.0", None, []), "10.1.0.7"),
    ]
    assert choices([case for case, _ in cases]) == [address for _, address in cases]


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ("10.1.0.7 node7", "10.1.0.7"),
        ("172.17.0.1 node7", "10.2.0.7"),
        ("127.0.1.1 node7", "10.2.0.7"),
    ],
)
def test_with_no_peer_a_sound_host_name_or_else_the_default_route_decides(choices, hosts, expected):
    route = "ip route add default dev ib0"
    assert choices([("0.0.0.0", None, [])], hosts, route) == [expected]
