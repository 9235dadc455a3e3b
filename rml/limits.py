"""Every fixed limit, in one place. Limits that a user can change are settings of the daemon."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# Formats. A change to one that an older reader would misread needs a new number.
WIRE_VERSION = 1  # frames and the control plane
RING_VERSION = 1  # the attach handshake and the shared segment
KEY_VERSION = 1  # region keys

NAME_LENGTH = 255

# Defaults of the settings that protocol code needs to know about.
MESSAGE_LIMIT = 8 * GIB
MAILBOX_LIMIT = 256 * MIB
DAEMON_LIMIT = 1 * GIB
PEER_TIMEOUT = 15.0

# Frames. Every daemon accepts MAX_FRAME, whatever its settings, so that a frame can be
# replayed on any provider or through any relay.
FRAME_PAYLOAD = 256 * KIB
MAX_FRAME = FRAME_PAYLOAD + 4 * KIB  # with headers, a relay's envelope and seals
SMALL_FRAME = 1 * KIB  # frames up to this size have a transmit slot of their own
