import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509

from rml.daemon.config import keyfile
from rml.errors import SetupError


@pytest.fixture
def path(tmp_path):
    keyfile.generate(tmp_path / "key")
    return tmp_path / "key"


def test_a_key_is_private_unique_and_never_overwritten(path, tmp_path):
    secret = keyfile.load(path).secret
    with pytest.raises(SetupError, match="never overwritten"):
        keyfile.generate(path)
    assert os.listdir(tmp_path) == ["key"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    keyfile.generate(tmp_path / "other")
    assert keyfile.load(tmp_path / "other").secret != secret == keyfile.load(path).secret
    assert len(secret) == 32


def test_it_is_valid_whatever_the_clock_says(path):
    certificate = x509.load_pem_x509_certificate(path.read_bytes())
    assert certificate.not_valid_before_utc.year < 1970
    assert certificate.not_valid_after_utc.year == 9999


def test_line_ends_and_a_byte_order_mark_change_nothing(path):
    secret = keyfile.load(path).secret
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    assert keyfile.load(path).secret == secret


def test_daemons_that_start_together_agree_on_the_default_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with ThreadPoolExecutor(8) as pool:
        secrets = {key.secret for key in pool.map(keyfile.load, [None] * 8)}
    assert secrets == {keyfile.load(tmp_path / "config/rml/cluster.key").secret}


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620])
def test_a_file_open_to_others_is_refused(path, mode):
    path.chmod(mode)
    with pytest.raises(SetupError, match="chmod 600"):
        keyfile.load(path)


def test_what_is_no_key_file_is_refused(path, tmp_path):
    marker = b"-----BEGIN CERTIFICATE"
    key, _, certificate = path.read_bytes().partition(marker)
    keyfile.generate(tmp_path / "other")
    other_key = (tmp_path / "other").read_bytes().partition(marker)[0]
    for content in (
        b"",
        b"\xff\0junk",
        key,
        marker + certificate,
        other_key + marker + certificate,
    ):
        path.write_bytes(content)
        with pytest.raises(SetupError, match="not an rml key file"):
            keyfile.load(path)

    os.mkfifo(tmp_path / "pipe", 0o600)
    for odd in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(SetupError, match="not a regular file"):
            keyfile.load(odd)
    with pytest.raises(SetupError, match=r"No such file.*keygen"):
        keyfile.load(tmp_path / "missing")
    with pytest.raises(SetupError, match="cannot write"):
        keyfile.generate(path / "below-a-file")
