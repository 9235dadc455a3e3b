"""Every interval of the membership protocol, as a share of the peer timeout.

They fit together like this. A partition that starts at 0 finds nodes last heard at -beat. They
are lost from `lost - beat` = 0.8 on, so a partition of 0.6 leaves time for one more dial and for
the refutations. Nodes that died unseen are found by rounds of probes, at `silence + n * probe`;
three rounds cross a tree of 85 nodes and still leave `grace` before `lost`.
"""

from rml import limits


class Timing:
    def __init__(self, peer_timeout: float) -> None:
        self.peer_timeout = float(peer_timeout)
        self.beat = peer_timeout / 10  # between heartbeats
        self.stale = peer_timeout / 5  # silence after which a connection is dialled afresh
        self.silence = peer_timeout / 4  # silence after which a node is suspect
        self.probe = peer_timeout / 10  # to answer a probe
        self.lost = peer_timeout * 0.9  # silence after which a suspect is lost
        self.grace = peer_timeout * 0.3  # the least time that a suspect has to refute
        self.last_call = min(self.grace, 0.75)  # likewise, if its daemon seems to have ended
        self.together = 2 * self.last_call  # between deaths that may have one cause
        self.redial = min(peer_timeout / 10, 1.0)  # between attempts to reach one node
        self.first_redial = min(self.redial, 0.05)  # doubles up to `redial`
        self.dial = min(peer_timeout / 2, limits.HANDSHAKE_TIMEOUT)  # for one such attempt
        self.batch = min(peer_timeout / 200, 0.02)  # between two floods of news
        self.retree = min(peer_timeout / 20, 0.25)  # from a change of the tree to acting on it
        self.linger = min(peer_timeout / 4, 2.0)  # before a needless connection is closed
