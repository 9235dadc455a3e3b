"""The names of nodes, mailboxes and providers; addresses, and the patterns that match them."""

import operator
import os
import re

from rml import limits

# (node, name), where None matches any.
Pattern = tuple[str | None, str | None]
Key = tuple[int | None, str | None, str | None]  # tag, node, name; in a receive, None matches any

EVERY_NODE = "*"  # as the target of a watch
NOBODY = -(2**31)  # as a rank; far from any that a slip in arithmetic would give
OWN_WATCH = "!"  # before a target that a client watches unasked, because a receive has named it

_PART = re.compile(rf"[A-Za-z0-9._:-]{{1,{limits.NAME_LENGTH}}}")
_GENERATED = re.compile(r"anon-[0-9a-f]{16}-[0-9]+")
_RULE = f"use 1 to {limits.NAME_LENGTH} of A-Z a-z 0-9 . _ : -"
# libfabric 1.17 calls its plain TCP provider "net"; later versions call it "tcp".
_PROVIDER_ALIASES = {"net": "tcp", "verbs": "verbs;ofi_rxm"}


def plain_text(text: object, what: str) -> str:
    """A subclass means its value, whatever it prints: a member of an Enum prints its name."""
    if not isinstance(text, str):
        raise TypeError(f"the {what} must be a str, not {type(text).__name__}")
    return str.__str__(text)


def is_name(text: str) -> bool:
    return _PART.fullmatch(text) is not None


def check_name(name: object, what: str = "name") -> str:
    text = plain_text(name, what)
    if not _PART.fullmatch(text):
        hint = "; a name has no node/ before it" if what == "name" and "/" in text else ""
        raise ValueError(f"bad {what} {text[:300]!r}: {_RULE}{hint}")
    return text


def check_node(node: object) -> str:
    """The node's name as it is reported: in lower case."""
    return check_name(node, "node name").lower()


def check_tag(tag: object) -> int:
    if not hasattr(tag, "__index__") or isinstance(tag, bool) or getattr(tag, "ndim", None):
        raise TypeError(f"the tag must be an integer, not {type(tag).__name__}")
    number = operator.index(tag)
    if not 0 <= number < 2**64:
        raise ValueError(f"bad tag {number}: use an integer from 0 to 2**64 - 1")
    return number


def split(address: object, here: str) -> tuple[str, str]:
    """The node and name of `address`; a bare name is on the node `here`."""
    text = plain_text(address, "address")
    node, slash, name = text.rpartition("/")
    if not _PART.fullmatch(name) or (slash and not _PART.fullmatch(node)):
        raise ValueError(f"bad address {text[:600]!r}: write node/name, and in each part {_RULE}")
    return node.lower() or here, name


def pattern(source: object, here: str) -> Pattern:
    """What a receive's `source` matches. None and a lone `*` match everyone."""
    text = "*" if source is None else plain_text(source, "source")
    if text == "*":
        return None, None
    node, slash, name = text.rpartition("/")
    if not all(part == "*" or _PART.fullmatch(part) for part in (node if slash else here, name)):
        raise ValueError(
            f"bad source {text[:600]!r}: write node/name; a part may be * alone, else {_RULE}"
        )
    return None if node == "*" else node.lower() or here, None if name == "*" else name


def matches(wanted: Pattern, address: str) -> bool:
    node, _, name = address.partition("/")
    return wanted[0] in (None, node) and wanted[1] in (None, name)


def generated_name(daemon_ident: bytes, serial: int) -> str:
    return f"anon-{daemon_ident.hex()}-{serial}"


def is_generated(name: str) -> bool:
    return _GENERATED.fullmatch(name) is not None


def provider_name(name: str) -> str:
    """A provider's name as rml reports it, whatever the version of libfabric."""
    name = name.strip().lower()
    return _PROVIDER_ALIASES.get(name, name)


def ip_version(text: str) -> int | None:
    """None for what is no numeric address."""
    import ipaddress  # a client has no need of it

    try:
        return ipaddress.ip_address(text).version
    except ValueError:
        return None


def check_host(host: str) -> str:
    """Refuses what has the letters of a host's name, and can only be a slip."""
    if re.fullmatch(r"[0-9-]+\.[0-9.-]*", host) and not ip_version(host):
        raise ValueError(
            f"{host!r:.80} is no IPv4 address: that has four numbers up to 255, "
            "and in a host list a range is 10.0.0.[1-2]"
        )
    if ".." in host:
        raise ValueError(f"{host!r:.80} is no host name: it has two dots in a row")
    return host


def format_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def private_folder() -> str:
    """This user's, on this host.

    It does not depend on XDG_RUNTIME_DIR, which a batch job often lacks or inherits from
    another host: the daemon and its clients must agree however each was started.
    """
    return f"/tmp/rml-{os.geteuid()}"


def default_socket() -> str:
    """Where this user's daemon listens unless told otherwise."""
    return f"{private_folder()}/rmld.sock"
