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

# Membership and the control plane.
TREE_RADIX = 4
MAX_MEMBERS = 65536  # alive at once
MAX_ENDPOINTS = 32  # that one member advertises
ADVERT_FIELD = 512  # characters or bytes in each field of an advertised endpoint
DEAD_RECORDS = 4096  # lost and left nodes that are remembered
DEAD_RECORD_AGE = 24 * 3600.0  # seconds for which they are
CONTROL_MESSAGE = 8 * MIB
CONTROL_RECORDS = 64  # members in one control message
CONTROL_BACKLOG = 32 * MIB  # unsent on one connection, before it is dropped
CONTROL_CONNECTIONS = 1024  # with other daemons
CONTROL_DIALS = 64  # being opened at once to check on silent nodes
CONTROL_SPARES = 16  # connections outside the tree that a daemon keeps while the tree is broken
CONTROL_STRANGERS = 128  # accepted connections that have yet to show the key
HANDSHAKE_TIMEOUT = 10.0  # seconds that they have for it
KEY_FILE_SIZE = 64 * KIB

# Fabric endpoints. Each limit holds for one endpoint.
SMALL_BUFFERS = 512  # for frames up to SMALL_FRAME
SMALL_BUFFERS_PER_PEER = 8  # so that dead peers cannot take them all
TRANSFERS_IN_FLIGHT = 1024  # RMA reads and writes
SEND_PATIENCE = 0.25  # seconds before a send's buffer is set aside and its slot gets another
SET_ASIDE_BUFFERS = 64  # with more transmit buffers than this stuck, the endpoint is reopened
SPARE_RECEIVE_BUFFERS = 24  # beyond those posted; with half of them stuck, it is reopened
RECEIVE_PATIENCE = 2.0  # seconds before a spent receive buffer with a gap counts as stuck
IDLE_BUFFER_TIME = 2.0  # seconds before unused buffers go back to the system

# The metrics port, which anyone may reach.
METRICS_CONNECTIONS = 32
METRICS_REQUEST = 8 * KIB
METRICS_TIMEOUT = 10.0  # for a whole exchange
METRICS_PAUSE = 0.02  # before each page is made
METRICS_RETRY = 0.5  # after running out of descriptors
METRICS_MAILBOXES = 100  # the fullest ones get series of their own

# Settings, logs and launching.
METRICS_PORT = 9437
SOCKET_PATH = 107  # bytes; the kernel's limit
TEXT_FILE = 32 * MIB  # a settings file or a host list
HOSTS = MAX_MEMBERS  # in a host list, and ranks under a launcher
HOST_MENTIONS = 2 * MIB  # repeats included: PBS writes a line for each process
HOST_SLOTS = 1 * MIB
LOG_BURST = 10  # lines of one kind in LOG_WINDOW
LOG_WINDOW = 10.0  # seconds
LOG_LINE = 2 * KIB  # characters of a message
PMI_LINE = 64 * KIB
RANK_RADIX = 8  # of the tree along which a launcher's ranks join and report
LOCAL_DAEMONS = 1024  # that one `rml-cli run` starts
COPIES_PER_NODE = 4096
OUTPUT_LINE = 1 * MIB  # a copy's longer line is forwarded in pieces
STOP_GRACE = 5.0  # seconds between asking a copy to stop and killing it
