import dataclasses
import os
import re
import socket
import tomllib

import pytest

from rml.daemon import command
from rml.daemon.config import memory, sources
from rml.daemon.config.settings import OPTIONS, Settings, to_flags
from tests.support import ROOT


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RML_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(memory, "allowance", lambda: None)


@pytest.fixture
def config(tmp_path):
    def write(content):
        path = tmp_path / "rmld.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def refusal(capsys):
    def refuse(*argv):
        with pytest.raises(SystemExit) as stop:
            command.parse(list(argv))
        assert stop.value.code == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refuse


def test_nothing_given_means_the_defaults():
    assert command.parse([]) == Settings()


def test_flag_beats_variable_beats_file_and_check_says_which(config, monkeypatch, capsys):
    path = config("peer_timeout = 1\njoin_timeout = 1\ndrain_timeout = 1\n")
    monkeypatch.setenv("RML_PEER_TIMEOUT", "2")
    monkeypatch.setenv("RML_JOIN_TIMEOUT", "2")
    with pytest.raises(SystemExit) as stop:
        command.parse(["--config", path, "--peer-timeout", "3", "--check"])
    assert stop.value.code == 0
    rows = {key: rest for key, *rest in map(str.split, capsys.readouterr().out.splitlines())}
    assert list(rows) == list(OPTIONS)
    assert rows["peer_timeout"] == ["3", "flag"]
    assert rows["join_timeout"] == ["2", "RML_JOIN_TIMEOUT"]
    assert rows["drain_timeout"] == ["1", path]
    assert rows["mailbox_limit"] == ["256MiB", "default"]


def test_a_flag_replaces_a_list_and_can_switch_off(config):
    path = config('providers = ["shm"]\nencrypt = true')
    settings = command.parse(["--config", path, "--provider", "tcp", "--no-encrypt"])
    assert (settings.providers, settings.encrypt) == (("tcp",), False)


def test_a_file_that_switches_the_seal_off_still_does_unless_overridden(config, monkeypatch):
    path = config("encrypt = false")
    assert command.parse(["--config", path]).encrypt is False
    monkeypatch.setenv("RML_ENCRYPT", "auto")
    assert command.parse(["--config", path]).encrypt is None


@pytest.mark.parametrize(
    ("variable", "text", "key", "value"),
    [
        ("RML_NODE", " GPU1.Example.org ", "node", "gpu1.example.org"),
        ("RML_LISTEN", "head", "listen", ("head", 7437)),
        ("RML_LISTEN", "[::1]:0", "listen", ("::1", 0)),
        ("RML_JOIN", "a:1, b c", "join", ("a:1", "b", "c")),
        ("RML_JOIN", "@/my files/a,b", "join", ("@/my files/a,b",)),
        ("RML_PROVIDER", "Verbs;ofi_rxm,tcp", "providers", ("verbs;ofi_rxm", "tcp")),
        ("RML_MESSAGE_LIMIT", "1.5 GiB", "message_limit", 3 << 29),
        ("RML_MESSAGE_LIMIT", "2g", "message_limit", 2 << 30),
        ("RML_MESSAGE_LIMIT", "2GB", "message_limit", 2 * 10**9),
        ("RML_HOT_WINDOW", "50us", "hot_window", 0.00005),
        ("RML_ENCRYPT", "Yes", "encrypt", True),
        ("RML_ENCRYPT", "0", "encrypt", False),
        ("RML_ENCRYPT", "Auto", "encrypt", None),
        ("RML_FABRIC_PORTS", "7500-7510", "fabric_ports", (7500, 7510)),
        ("RML_BOOTSTRAP", "DIR:/Shared", "bootstrap", "dir:/Shared"),
        ("RML_PEER_TIMEOUT", "", "peer_timeout", 15),
    ],
)
def test_values_as_people_write_them_survive_a_trip_through_flags(variable, text, key, value):
    settings = sources.load({}, {variable: text}).settings
    assert getattr(settings, key) == value
    assert command.parse(to_flags(dataclasses.asdict(settings))) == settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_from_any_editor(config, encoding, end):
    text = end.join(["# café", "", 'Log-Level = "DEBUG"  ', "provider = 'tcp'"])
    settings = command.parse(["--config", config(text.encode(encoding))])
    assert settings == Settings(log_level="debug", providers=("tcp",))


def test_paths_in_a_file_start_from_its_folder(config, tmp_path, monkeypatch):
    monkeypatch.setenv("RML_CONFIG", config('key_file = "k"\njoin = "@a"\nbootstrap = "dir:d"'))
    settings = command.parse([])
    assert settings.key_file == f"{tmp_path}/k"
    assert settings.join == (f"@{tmp_path}/a",)
    assert settings.bootstrap == f"dir:{tmp_path}/d"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("peer_timout = 3", ["peer_timout", "nearest valid key is peer_timeout"]),
        ('peer_timeout = "soon"', ["peer_timeout", "'soon'", "such as 15"]),
        ("peer_timeout = nan", ["peer_timeout", "such as 15"]),
        ("peer_timeout = -1", ["peer_timeout"]),
        ("max_clients = true", ["max_clients", "whole number"]),
        ("max_clients = 1.5", ["max_clients", "whole number"]),
        ('mailbox_limit = "1,5GiB"', ["mailbox_limit", "such as"]),
        ("mailbox_limit = 256", ["mailbox_limit", "from 1MiB"]),
        ('mailbox_limit = "2GiB"', ["daemon_limit = 1GiB (default)", "mailbox_limit = 2GiB"]),
        ("listen = 7437", ["listen", "name the host"]),
        ('listen = "a:99999"', ["listen", "65535"]),
        ('node = ["a"]', ["node", "one value"]),
        ('node = "a\\u001b[2Jb"', ["node", "control character"]),
        (f'socket = "/{"x" * 200}"', ["socket", "107"]),
        ('\nsocket = "$UNSET/rmld.sock"', ["line 2", "$UNSET is not set"]),
        ('socket = "${TMPDIR:-/tmp}/s"', ["line 1", "no shell reads this file"]),
        ('key_file = "$(pwd)/key"', ["line 1", "no shell reads this file"]),
        ('listen = "all"', ["listen", "0.0.0.0"]),
        ('listen = "any:7437"', ["listen", "0.0.0.0"]),
        ("metrics = true", ["metrics", "HOST[:PORT]"]),
        ('key_file = "none"', ["key_file", "leave the setting out"]),
        ('advertise = "10.0.0.1:7437"', ["advertise", "host alone"]),
        ("join = 10.10", ["join", "no IPv4"]),
        ("[rmld]\nnode = 'a'", ["[rmld]", "no sections"]),
        ("provider = 'a'\nproviders = 'b'", ["one setting"]),
        ("\nnode = gpu1\n", ["line 2", "node = gpu1"]),
    ],
)
def test_a_wrong_setting_is_one_line_that_names_the_file(config, refusal, text, words):
    path = config(text)
    line = refusal("--config", path)
    assert line.isprintable()
    assert [word for word in [path, *words] if word not in line] == []


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("node = 1.10", "node", "1.10"),
        ("node = 0x10 # hex", "node", "0x10"),
        ("node = 'none'", "node", "none"),
        ("node = 'n-${PLACE}'", "node", "n-here"),
        ("socket = '/tmp/$PLACE/a$b$$.sock'", "socket", "/tmp/here/a$b$.sock"),
        ("join = ['$PLACE:1']", "join", ("here:1",)),
        ("peer_timeout = 1.50", "peer_timeout", 1.5),
        ("bootstrap = 'auto'", "bootstrap", "auto"),
        ("advertise = 'eth0:1'", "advertise", "eth0:1"),
    ],
)
def test_a_file_means_what_it_spells(config, text, key, value):
    assert getattr(sources.load({}, {"PLACE": "here"}, config(text)).settings, key) == value


def test_words_for_nothing_or_the_default_are_no_hosts_or_paths(config):
    text = (ROOT / "docs/settings.md").read_text()
    described = dict(re.findall(r"^\| `(\w+)` \| (none|off|any) \|", text, re.MULTILINE))
    assert len(described) == 9 and sources.load(described, {}).settings == Settings()
    everything = dict.fromkeys(OPTIONS.keys() - {"node", "encrypt"}, "Default")
    assert sources.load(everything, {}).settings == Settings()
    assert command.parse(["--config", config("metrics = false\njoin = ['none']")]) == Settings()


def test_check_looks_up_the_hosts(refusal, monkeypatch):
    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    for flag in "--listen", "--advertise", "--metrics":
        assert "nowhere" in refusal("--check", flag, "nowhere")


def test_wrong_usage(refusal, tmp_path):
    assert "nearest option is --peer-timeout" in refusal("--peer-timout=3")
    assert "--node" in refusal("--node")
    assert "--node" in refusal("--node", "--check")
    assert "--node" in refusal("--node", "-x")
    assert "unknown argument 'stray'" in refusal("stray")
    assert "unknown argument '--peer'" in refusal("--peer", "3")
    assert "--join: 'a:0' will not do" in refusal("--join", "a:0")
    assert "no shell has expanded $TMPDIR" in refusal("--socket", "$TMPDIR/rmld.sock")
    assert "dir:PATH" in refusal("--bootstrap", "mpi")
    assert "No such file" in refusal("--config", str(tmp_path / "none"))
    assert "No such file" in refusal("--check", "--hostfile", str(tmp_path / "none"))
    assert "none.key" in refusal("--check", "--key-file", str(tmp_path / "none.key"))
    assert "no Unix group" in refusal("--check", "--socket-group", "no-such-group")
    assert "--address-file" in refusal("--check", "--address-file", str(tmp_path / "no/file"))
    assert "--fabric-interface" in refusal("--check", "--fabric-interface", "a..b")
    assert "no named provider is usable" in refusal("--check", "--provider", "sm2")
    assert "did you mean tcp" in refusal("--check", "--provider", "tpc")
    assert "--fabric-domain" in refusal("--check", "--fabric-domain", "no-such-domain")


def test_a_misspelt_variable_is_refused_but_a_job_s_own_are_not(monkeypatch, refusal):
    for name in (
        "WORLD",
        "WORLD_SIZE",
        "RANK",
        "LOCAL_RANK",
        "RUN_NODE",
        "SOCKET_A",
        "NODES_WANTED",
    ):
        monkeypatch.setenv(f"RML_{name}", "1")
    assert command.parse([]) == Settings()
    monkeypatch.setenv("RML_PEER_TIMOUT", "3")
    assert "RML_PEER_TIMEOUT" in refusal()


def test_help_has_every_flag(capsys):
    with pytest.raises(SystemExit):
        command.parse(["--help"])
    flags = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    assert flags >= {option.flag for option in OPTIONS.values()}


def test_the_example_file_has_every_setting_and_true_defaults(config):
    text = (ROOT / "conf/rmld.toml").read_text()
    assert tomllib.loads(text) == {}
    lines = re.findall(r"^#(\w+ = .*)", text, re.MULTILINE)
    assert [line.split()[0] for line in lines] == list(OPTIONS)
    command.parse(["--config", config("\n".join(lines))])
    defaults = [line for line in lines if not line.endswith("# example")]
    assert command.parse(["--config", config("\n".join(defaults))]) == Settings()


def test_the_manual_has_every_setting_and_true_defaults():
    text = (ROOT / "docs/settings.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", text, re.MULTILINE))
    assert list(rows) == list(OPTIONS)
    literal = {key: cell.strip("`") for key, cell in rows.items() if cell.startswith("`")}
    assert sources.load(literal, {}).settings == Settings()
