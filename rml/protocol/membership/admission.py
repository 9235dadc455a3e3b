"""Who is let in, and which of two daemons keeps a name.

A newcomer whose name seems to be held is told the holder, and dials it. If the holder answers,
the newcomer gives up. If something else is at that address, or nothing, the newcomer replaces it.
If there is only silence, the newcomer is let in once the cluster has lost the holder.
"""

import enum
import logging
from typing import NamedTuple

from rml import limits
from rml.protocol.membership import sealing
from rml.protocol.membership.member import Member
from rml.protocol.membership.messages import ForeignHello, Hello, Taken
from rml.protocol.membership.table import Membership

log = logging.getLogger("rml.membership")


class Cause(enum.Enum):
    """Why a connection came to nothing."""

    UNREACHABLE = enum.auto()  # says nothing about who is there
    REFUSED = enum.auto()  # the host is up and nothing listens
    STRANGER = enum.auto()  # not the daemon that was meant, or no daemon at all
    MYSELF = enum.auto()
    MISMATCH = enum.auto()  # a daemon with another key file, wire version or --no-encrypt
    NAME = enum.auto()  # one of the two has a name that is taken


class Failure(NamedTuple):
    cause: Cause
    text: str
    closed: bool = False  # by the other host itself, and not by anything on the way


class Admission:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._replaces: bytes | None = None
        self.joined = False
        self.rival: Member | None = None  # holds this node's name, and is to be dialled
        self.fatal: str | None = None  # why this daemon must exit

    def hello(self, expects: str | None) -> Hello:
        me, timeout = self._membership.me, self._membership.timing.peer_timeout
        return Hello(me, timeout, self.joined, expects, self._replaces)

    def judge(
        self, ours: Hello, theirs: Hello | ForeignHello, dialled: bool
    ) -> Hello | Taken | Failure:
        """Their hello if it is accepted, else the answer to it, or why there is none."""
        if isinstance(theirs, ForeignHello):
            return Failure(
                Cause.MISMATCH,
                f"it speaks wire version {theirs.version} and this daemon speaks "
                f"{limits.WIRE_VERSION}: install the same release of rml on every node",
            )
        me, peer = ours.member, theirs.member
        if peer.ident == me.ident:
            return Failure(Cause.MYSELF, "that is this daemon")
        if ours.expects not in (None, peer.name) or theirs.expects not in (None, me.name):
            return Failure(Cause.STRANGER, f"node {peer.name} and this one are not the pair meant")
        if peer.name == me.name:
            return self._meet_namesake(ours, theirs, dialled)
        if reason := sealing.disagreement(me, peer):
            return Failure(Cause.MISMATCH, reason)
        return self._holder_against(theirs) or theirs

    def admitted(self) -> None:
        self.joined = True
        self.rival = None

    def told(self, claim: Taken) -> None:
        """Another node says that this one's name is, or was, somebody else's."""
        me, holder = self._membership.me, claim.holder
        if holder.name != me.name or holder.ident == me.ident:
            return
        if not claim.alive or holder.control == me.control or holder.ident == self._replaces:
            self._replace(holder)
        elif holder != self.rival:
            self.rival = holder
            log.info("checking whether node %s at %s still runs", me.name, holder.where)

    def dial_failed(self, address: str, expects: str | None, failure: Failure) -> None:
        if expects is None and failure.cause is Cause.MISMATCH and not self.joined:
            self.fatal = f"cannot join {address}: {failure.text}"
        elif (
            self.rival
            and (address, expects) == (self.rival.where, self.rival.name)
            and failure.cause not in (Cause.UNREACHABLE, Cause.NAME)
        ):
            self._replace(self.rival)

    def _replace(self, former: Member) -> None:
        self.rival, self._replaces = None, former.ident
        self._membership.outlive(former)

    def _holder_against(self, hello: Hello) -> Taken | None:
        peer = hello.member
        held = self._membership.get(peer.name)
        if held is None or held.ident == peer.ident:
            return None
        alive = self._membership.is_alive(peer.name)
        vacant = not alive or held.control == peer.control or held.ident == hello.replaces
        # One that has joined elsewhere has been through this; then the later life holds.
        if peer.edition < held.edition or not (vacant or hello.joined):
            return Taken(held, alive)
        return None

    def _meet_namesake(self, ours: Hello, theirs: Hello, dialled: bool) -> Failure:
        """Both sides judge the same two hellos, so exactly one of them gives way."""
        if ours.joined != theirs.joined:
            give_way = theirs.joined
        elif ours.joined:
            give_way = ours.member.edition < theirs.member.edition
        else:
            give_way = dialled
        name, where = ours.member.name, theirs.member.where
        self.rival = None
        if give_way:
            self.fatal = (
                f"the node name {name} is in use by the daemon at {where}: "
                "stop that one, or choose another name with --node"
            )
        return Failure(Cause.NAME, f"the daemon at {where} also calls itself {name}")
