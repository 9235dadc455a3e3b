"""The cluster's key file: one PEM with a private key and its self-signed certificate.

Every node presents that certificate and trusts no other, so holding the file is what makes
a member.
"""

import contextlib
import datetime
import logging
import os
import ssl
import stat
import tempfile

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rml import limits
from rml.address import private_folder
from rml.errors import SetupError
from rml.ipc._native import memory_file

log = logging.getLogger(__name__)

_PEM = serialization.Encoding.PEM
_REMEDY = "copy the cluster's key file there, or make a new one with `rml-cli keygen PATH`"


class ClusterKey:
    def __init__(self, key: PrivateKeyTypes, certificate: x509.Certificate) -> None:
        self._certificate = certificate.public_bytes(_PEM)
        self._key = _private_pem(key)
        self.secret = HKDF(hashes.SHA256(), 32, None, b"rml cluster secret").derive(self._key)

    def server_context(self) -> ssl.SSLContext:
        context = self._context(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0  # sessions are never resumed
        return context

    def client_context(self) -> ssl.SSLContext:
        return self._context(ssl.PROTOCOL_TLS_CLIENT)

    def _context(self, protocol: int) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self._certificate.decode())
        # ssl takes a key only by path, and the file itself may have changed since it was checked.
        with open(memory_file("rml-key"), "wb", buffering=0) as copy:
            copy.write(self._key + self._certificate)
            context.load_cert_chain(f"/proc/self/fd/{copy.fileno()}")
        return context


def default_path() -> str:
    return _path_at_home() or os.path.join(private_folder(), "cluster.key")


def _path_at_home() -> str | None:
    """None if the user has no home in which it is, or can be made."""
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    if os.path.isabs(folder):
        return os.path.join(folder, "rml", "cluster.key")
    home = os.path.expanduser("~")
    path = os.path.join(home, ".config", "rml", "cluster.key")
    places = home, os.path.join(home, ".config"), os.path.dirname(path)
    usable = os.path.lexists(path) or any(os.access(each, os.W_OK) for each in places)
    return path if os.path.isabs(home) and usable else None


def generate(path: str | os.PathLike[str]) -> None:
    """Write a new key file, mode 0600. One that exists is never overwritten."""
    if not _create(os.fspath(path)):
        raise SetupError(f"{path} exists, and a key file is never overwritten", "name a new path")


def load(path: str | os.PathLike[str] | None) -> ClusterKey:
    """Read a key file. None is the default one, which is made on first use."""
    if path is None:
        path = default_path()
        if path != _path_at_home():
            _claim_folder(path)
        if not os.path.lexists(path):
            _create(path)  # if another daemon wins the race, its file is the one
    lines = (line.strip() for line in _read(path).removeprefix(b"\xef\xbb\xbf").splitlines())
    pem = b"".join(line + b"\n" for line in lines if line)
    try:
        private = serialization.load_pem_private_key(pem, password=None)
        key = ClusterKey(private, x509.load_pem_x509_certificate(pem))
        key.client_context()  # fails unless the key and the certificate belong together
    except (ValueError, TypeError, UnsupportedAlgorithm, ssl.SSLError):
        raise SetupError(f"{path} is not an rml key file", _REMEDY) from None
    return key


def _claim_folder(path: str) -> None:
    """Anyone can make it first."""
    folder = os.path.dirname(path)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.geteuid():
        raise SetupError(f"{folder} is another user's, and this one has no home", "give --key-file")
    log.warning("with no home to write in, the key is %s: other hosts need a copy of it", path)


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            mode = os.fstat(descriptor).st_mode
            if not stat.S_ISREG(mode):
                raise SetupError(f"the key file {path} is not a regular file", _REMEDY)
            if mode & 0o077:
                raise SetupError(
                    f"other users can read or write the key file {path} "
                    f"(mode {stat.S_IMODE(mode):04o})",
                    "run chmod 600 on it",
                )
            return os.read(descriptor, limits.KEY_FILE_SIZE)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SetupError(f"cannot read the key file {path} ({error.strerror})", _REMEDY) from None


def _create(path: str) -> bool:
    """Make the file appear whole or not at all. False if it is there already."""
    folder = os.path.dirname(path) or "."
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".rml-key-") as draft:
            draft.write(_new_pem())
            draft.flush()
            os.fsync(draft.fileno())
            # Unlike a rename, a link never replaces a file, and it is atomic on NFS too.
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)
                return True
    except OSError as error:
        raise SetupError(
            f"cannot write the key file {path} ({error.strerror})",
            "name a path in a folder that you can write to",
        ) from None
    return False


def _new_pem() -> bytes:
    key = ed25519.Ed25519PrivateKey.generate()
    label = f"rml cluster {os.urandom(8).hex()}"
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, label)])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # Valid whatever a node's clock says.
        not_valid_before=datetime.datetime(1950, 1, 1),
        not_valid_after=datetime.datetime(9999, 12, 31, 23, 59, 59),
    ).sign(key, None)
    return _private_pem(key) + certificate.public_bytes(_PEM)


def _private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
