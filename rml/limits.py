"""Every fixed limit on a size, a queue or a wait. Those that a user can change are settings.

Numbers that only tune how often or how soon something is done stand beside the code that they tune.
"""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# Formats. A change to one that an older reader would misread needs a new number.
WIRE_VERSION = 9  # frames and the control plane
RING_VERSION = 8  # the attach handshake and the shared segment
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
TREE_RADIX = 4  # of the members, and of a group's nodes
MAX_MEMBERS = 65536  # alive at once
MAX_ENDPOINTS = 32  # that one member advertises
ADVERT_FIELD = 512  # characters or bytes in each field of an advertised endpoint
DEAD_RECORDS = 4096  # lost and left nodes that are remembered
DEAD_RECORD_AGE = 24 * 3600.0  # seconds for which they are
DEAD_NAMES = 65536  # of one node, whose last holder died
CONTROL_MESSAGE = 8 * MIB
CONTROL_RECORDS = 64  # members in one control message
CONTROL_BACKLOG = 32 * MIB  # unsent on one connection, before it is dropped
CONTROL_CONNECTIONS = 1024  # with other daemons
CONTROL_DIALS = 64  # being opened at once to check on silent nodes
CONTROL_SPARES = 16  # connections outside the tree that a daemon keeps while the tree is broken
CONTROL_STRANGERS = 128  # accepted connections that have yet to show the key
HANDSHAKE_TIMEOUT = 10.0  # seconds that they have for it
LEAVE_TIMEOUT = 1.0  # seconds for a stopping daemon to tell the cluster
CONTROL_FAREWELL = 1.0  # seconds for the last words on a connection
LOOKUP_THREADS = 8  # that read address files
TUNNELS = 8  # control connections over one link
TUNNEL_PIECE = 32 * KIB  # under way in each, either way
WITNESSES = 16  # nodes that a leaver tries, when no connected one will pass its word on
KEY_FILE_SIZE = 64 * KIB

# What is seen to before mail gets a turn.
CHORES_A_TURN = 512  # watches, regions or leases
DESCRIPTORS_A_STEP = 64  # each may be the end of a client

# Fabric endpoints. Each limit holds for one endpoint.
SMALL_BUFFERS = 512  # for frames up to SMALL_FRAME
SMALL_BUFFERS_PER_PEER = 8  # so that dead peers cannot take them all
BUFFERS_PER_SLOT = 2  # for larger frames: one is filled while the other travels
TRANSFERS_IN_FLIGHT = 1024  # RMA reads and writes
COMPLETIONS = 4096  # in its queue
QUIETENING = 0.5  # seconds for completions to cease before it is closed
SEND_PATIENCE = 0.25  # seconds before a send's buffer is set aside and its slot gets another
SET_ASIDE_BUFFERS = 64  # with more transmit buffers than this stuck, the endpoint is reopened
SPARE_RECEIVE_BUFFERS = 24  # beyond those posted; with half of them stuck, it is reopened
RECEIVE_PATIENCE = 2.0  # seconds before a spent receive buffer with a gap counts as stuck
IDLE_BUFFER_TIME = 2.0  # seconds before unused buffers go back to the system
FAILING_SENDS_TIME = 0.5  # seconds of failed sends that show a connection to be broken for good
FAILING_SENDS_GAP = 5.0  # seconds without a failure, after which that count starts again

# The metrics port, which anyone may reach.
METRICS_CONNECTIONS = 32
METRICS_REQUEST = 8 * KIB
METRICS_TIMEOUT = 10.0  # for a whole exchange
METRICS_PAUSE = 0.02  # before each page is made
METRICS_RETRY = 0.5  # after running out of descriptors
LISTED_MAILBOXES = 1000  # in a status
METRICS_MAILBOXES = 100  # the fullest ones get series of their own

# Settings, logs and launching.
CONTROL_PORT = 7437
METRICS_PORT = 9437
SOCKET_PATH = 107  # bytes; the kernel's limit
SOCKET_CHECK = 1.0  # seconds between looks at whether its file is still there
DAEMON_DESCRIPTORS = 64  # that a daemon must be able to open
DAEMON_SPACE = 256 * MIB  # likewise, of address space
THREAD_STACK = 2 * MIB  # in a daemon
TEXT_FILE = 32 * MIB  # a settings file or a host list
ADDRESS_FILE_SIZE = 1 * KIB
ROUTE_HINTS = 8  # hosts looked up to choose this node's address; each may cost a DNS time-out
HOSTS = MAX_MEMBERS  # in a host list, and ranks under a launcher
SEED_HOSTS = 8  # from the top of a host list, which every node tries to join
HOST_MENTIONS = 2 * MIB  # repeats included: PBS writes a line for each process
HOST_SLOTS = 1 * MIB
LOG_BURST = 10  # lines of one kind in LOG_WINDOW
LOG_WINDOW = 10.0  # seconds
LOG_LINE = 2 * KIB  # characters of a message
LOG_BACKLOG = 1 * MIB  # unwritten, for each stream; then the oldest lines are left out
LOG_COURTESY = 0.02  # seconds in each second for which the daemon waits for its lines to be out
LOG_RETRY = 1.0  # seconds after a failed write
LOG_FAREWELL = 1.0  # seconds at exit for the backlog, and then again for the last of it
LOG_TAIL = 4 * KIB  # that last of it
FOREIGN_LINE = 64 * KIB  # a library's longer line goes out in pieces
MPI_TIMEOUT = 1800.0  # seconds for the slowest rank to call `rml.mpi.connect`
PMI_LINE = 64 * KIB
PMI_PARTING = 2.0  # seconds for the questions asked after a time-out, and for finalize
FOLDER_PARTING = 10.0  # seconds that rank 0 leaves its last answer for the others to read
RANK_REPORT_TIMEOUT = 5.0  # seconds to tell another rank of a failure or of the end
RANK_RADIX = 8  # of the tree along which a launcher's ranks join and report
LOCAL_DAEMONS = 1024  # that one `rml-cli run` starts
COPIES_PER_NODE = 4096
RESTARTS = 65536  # of one copy
JOIN_GRACE = 2.0  # seconds for which a restarted copy waits to join, once all others have ended
OUTPUT_LINE = 1 * MIB  # a copy's longer line is forwarded in pieces
BLAME_GRACE = 2.0  # seconds for which a copy that failed on a broken group is not the culprit
STOP_GRACE = 5.0  # seconds between asking a copy to stop and killing it
EXIT_GRACE = 2.0  # seconds beyond that, or a daemon's drain, for which a job waits
LAST_GRACE = 1.0  # seconds for other ranks and for output, once a job must go

# The tools. Times are in seconds.
LONGEST_WAIT = 1e9  # `inf` is taken for this
SHORTEST_LOOK = 1.0  # even a wait of no time at all needs one honest look
SHORTEST_STALL = 1.0  # `recv --timeout 0` means "only what is there", not "drop what is moving"
SHORTEST_TOP_INTERVAL = 0.05
MESSAGE_GRACE = 1.0  # for `recv` to finish the message in hand after a signal
COMPLETION_TIMEOUT = 0.5
NAMED_JOBS = 8  # in the error that asks to choose one
NAMED_COMMAND = 60  # characters of each one's command there
PARALLEL_QUERIES = 32  # silent nodes use up their time-outs together
BENCH_IN_FLIGHT = 256
BENCH_TRIAL = 2 * GIB  # size times requests in flight
BENCH_TIMEOUT = 60.0  # for which either end waits for the other
BENCH_PARTNER_TIMEOUT = 3.0  # for a partner that was started a moment ago
DOCTOR_TRIAL_TIMEOUT = 20.0  # for a provider's round trips
DOCTOR_CHILD_TIMEOUT = 60.0  # before libfabric counts as hung
DOCTOR_ANSWER_TIMEOUT = 3.0  # for a running daemon
SELFTEST_TIMEOUT = 30.0  # for each step
SELFTEST_FAULTS = 8  # different ones, shown for one step
TEST_PATIENCE = 60.0  # of rml.testing, unless $RML_TEST_PATIENCE says
DASK_INLINE = 64 * KIB  # a larger frame is a message of its own
DASK_SHARD = 64 * MIB  # Dask cuts larger buffers up, so that each fits into a mailbox

# Messages. Up to EAGER_LIMIT a message is a record in the rings; a larger one is announced and
# then moved in pieces.
EAGER_LIMIT = 120 * KIB
PIECE = 508 * KIB  # whole pages, which with their headers fit into eight of TCP's largest segments
LEAST_LAST_PIECE = 160 * KIB  # a short one would miss RMA, and might wait for a slow card
SPOOL_IN_MEMORY = 64 * MIB  # more than this of a pipe's message waits in a temporary file
PAGE = 4 * KIB  # by which shared memory is handed out and charged; the system's may be larger
# Bytes for a socket begin so far into their page. The kernel copies them to a new page, just behind
# a header, and that is where AMD's Zen 3 copies slowly: see `copy_long` in ipc/native/copy.h.
SKEW = PAGE // 2

# Objects with arrays.
ARRAY_AXES = 64
DTYPE_FIELDS = 4096  # of one record
DTYPE_DEPTH = 16  # records and subarrays within each other
OBJECT_DEPTH = 64  # containers within each other, where arrays are filled in place

# Pinned memory, for each GPU that a process uses: up to so many pipelines of so many slots.
GPU_PIPELINES = 8
GPU_SLOTS = 8
GPU_SLOT = 512 * KIB

# While large messages or transfers move, polling goes on for this many hot windows.
BULK_PATIENCE = 5
OWN_CORE = 0.75  # of its time, with which a process counts as having one to itself

# A client's segment.
OUTBOUND_RING = 512 * KIB
MAIL_RING = 1 * MIB
NOTICE_RING = 128 * KIB
TAKEN_RING = 1 * MIB
STAGING_AREA = 256 * MIB  # pieces of large sends, and puts and gets outside a region
TRANSFER_STAGING = STAGING_AREA // 2  # of that, for all puts and gets
NODE_STAGING = 32 * MIB  # and for those with one node
SEGMENT_FILES = 253  # as many descriptors as the kernel passes at once
CONTROL_RECORD = 32 * KIB  # a longer request or notice travels in parts

# Attaching, and the ends of a client's calls.
CONNECT_TIMEOUT = 10.0  # seconds, unless the caller says
CLOSE_TIMEOUT = 30.0  # likewise
FAREWELL = 1.0  # the longest that `close` waits for the daemon to let go of the mailbox
# When a call's time is up it may still wait this long for its own daemon, and again for as long
# as that makes progress. So `timeout=0` fails on what is missing, not on what is on its way.
GRACE = 0.25
STREAM_PATIENCE = 8  # times that, for a stream that has begun to move
INTERRUPTS = 1000  # in a row, that one short step of a call can sit out
GREETING = 16 * KIB
GREETING_TIMEOUT = 10.0  # seconds that a client has to say who it is
GREETERS = 1024  # connections to the socket that have not said so yet

# What one client may have at a time.
ROUTES = 4096  # destinations with mail under way
REQUESTS = 65536  # unfinished sends and receives
TRANSFERS = 1024  # unfinished puts and gets
QUERIES = 16384  # unanswered requests to its daemon
FAILURES = 4096  # untold; further ones for generated names that have ended are told as one
REGIONS = 4096
SPELLINGS = 8  # of one address, that it need not parse again
PATTERNS = 4096  # sources, likewise
WATCHES = 65536
SOURCES = 4096  # that it goes on watching although no receive names them now
OWN_WATCHES = 3 * REQUESTS  # those, and the node and the address that each receive names
GROUPS = 1024
EVENTS = 65536  # unread
NOTICES = 4 * EVENTS  # waiting in the daemon
STREAMS = 32  # messages larger than the mailbox, moving at once
NOTE_SIZE = 64 * KIB
GROUP_SIZE = 1 << 20
DIRECT_GROUP_SIZE = 256
REMINDER = 0.1  # seconds between a member's asking for a reminder and its getting it
ANSWER_PATIENCE = 5  # reminders, after which a root goes on without an answer that it can spare
ROLL_CALL = 0.15  # seconds for the daemons to find who has not begun a collective
FOLLOWS = 4 * GROUP_SIZE  # members of broken groups, of whose going it waits to hear
ALL_WITNESSES = 8  # in a group of up to so many nodes, each is told of every member that goes
DESERTED_GROUPS = 4096  # that a daemon still votes on, although its members have gone
REGION_SIZE = 1024 * GIB

# Calls and services.
REMOTE_TEXT = 64 * KIB  # characters of a failed call's text, and of its traceback
OFFER_INFO = 16 * KIB
LISTINGS = 16384  # that one node has in the directory
DIRECTORY = 64 * MIB  # all nodes' listings, as each daemon holds them
LISTING_OVERHEAD = 512  # what each counts for beyond its info
WAVES = 64  # of one node's changes, under way at once; a silent node holds up their echoes
WAVE_PAUSE = 0.05  # seconds between further ones
CALLEES = 16384  # addresses that owe one client an answer

# The executor.
TASK_SIZE = 2 * GIB  # of a task's pickle; MessagePack holds less than 4 GiB in one piece
QUEUED_TASKS = 1 << 20  # that no worker has; `submit` then waits
QUEUED_BYTES = 1 * GIB  # of their pickles, likewise
CANCEL_TIMEOUT = 2.0  # seconds for a worker's daemon to say whether a task has started
BATCH_TASKS = 255  # a place has to fit into a byte
BATCH_BYTES = 256 * KIB
BATCHED_TASKS = 8192  # in all batches; past that, tasks go alone
RECALLS = 512  # of batches, under way at once
WORKERS = 4096  # that one executor uses
INITIALIZER_DEATHS = 3  # for each worker, in a row, after which the initializer is to blame
EXECUTORS = 1024  # that share one worker
START_TIMEOUT = 60.0  # seconds for a daemon of its own

# Topics.
TOPIC_LENGTH = 255  # bytes
KNOWN_TOPICS = 4096  # that a client need not check again, nor a daemon match
KNOWN_PUBLISHERS = 64  # of one tree, likewise
SUBSCRIPTIONS = 4096  # of one client
NODE_SUBSCRIPTIONS = 16384
LISTED_SUBSCRIPTIONS = 1000  # in a status
SUBSCRIPTION_RING = 512 * KIB
RETAINED = 4096  # topics on which one client retains a value
RETAINED_BYTES = 32 * MIB  # of those values that are not large
RETAINED_COPIES = 1 << 20  # of one node's, that another keeps for one pattern
TOPIC_BATCH = 128 * KIB
TOPIC_PIECE = 192 * KIB  # of a large value
TOPIC_OVERHEAD = 512  # what a batch or a piece counts for beyond its size
TOPIC_WINDOW = 4 * MIB  # under way from one publisher, and down one tree
TOPIC_VALUES = 4096  # large ones that a daemon holds; each takes a descriptor
TOPIC_TREES = 65536  # that pass through one node
TOPIC_STALL = 0.1  # of the peer time-out, after which a silent node is taken out of a tree
TOPIC_ARREARS = 64 * MIB  # of small messages, that are kept for such a node

# Seeing who waits.
LONG_WAIT = 0.05  # seconds, after which a client tells its daemon of a wait
WAITS = 1024  # of one client, that its daemon knows
WAIT_PARTS = 64  # of those, for one wait on many requests
WAIT_TEXT = 1 * KIB
LISTED_WAITS = 16384  # of one node
LISTED_MAIL = 1000  # the oldest messages of a mailbox, that `peek` and `waits` look at
LISTED_KINDS = 8  # pairs of tag and source, of the mail that a wait has not matched
NAMED_MAIL = 64  # the oldest messages, or runs of alike ones, of which a time-out tells

# Channels.
CHANNELS = 1024  # that one client has
CHANNEL_SMALL = 64 * KIB  # a message up to this size is one frame
CHANNEL_UNASKED = 2 * MIB  # and up to this it travels before a receive has asked for it
CHANNEL_WINDOW = 8 * MIB  # of messages that their receiver has not taken
CHANNEL_OVERHEAD = 256  # what each counts for beyond its size
CHANNEL_RING = 1 * MIB  # each way, within a node
CHANNEL_RING_PIECE = 128 * KIB
CHANNEL_OFFERS = 512  # messages that a neighbour may copy for itself; further ones go by the ring
CHANNEL_PIECE = 1 * MIB  # between nodes
CHANNEL_BULK_PIECES = 8  # after so many, TCP holds no more unsent bytes than the next
CHANNEL_UNSENT = 1 * MIB
CHANNEL_PACED_PIECE = 252 * KIB  # likewise for a stream under BBR: four segments, as PIECE is eight
CHANNEL_PACED_UNSENT = 127 * KIB
CHANNEL_LARGE_FRAMES = 4  # that a provider holds for one channel
CHANNEL_FRAMES = 32  # likewise, of any size
CHANNEL_SPARE_FRAMES = 8  # beyond those, that carry no data
CHANNEL_RECEIVES = 128  # buffers that an endpoint posts
CHANNEL_BUFFERS = 4096  # that it has in all
CHANNEL_WORDS = 2 * KIB  # that one end says to the other through the daemons
CHANNEL_CHECK = 0.1  # of the peer time-out, between two looks at a silent channel
CHANNEL_CHECKS = 6  # in a row that find something wrong, and so end it
CHANNEL_LAST_FRAMES = 0.05  # seconds of silence, after which a peer that has gone sends no more
LISTED_CHANNELS = 1000  # in a status

# Credit. The overheads are what the daemon's own records of an item cost.
BATCH_OVERHEAD = 256
PARCEL_OVERHEAD = PAGE
MAILBOX_OVERHEAD = 4 * KIB
MAILBOX_FLOOR = 2 * FRAME_PAYLOAD  # one with a client may hold this, whatever the others do
GROUP_LANE = 64 * MIB  # a mailbox's room for collectives
NOTE_LANE = 16 * MIB  # and for the notes of puts
GROUP_LEAD = GROUP_LANE // 8  # by which all of a member's neighbours may be ahead of it
GROUP_PART = 1 * MIB  # of a collective's payload, in one message
# A larger reduction moves in segments. With more under way, they leave the cache between copies.
GROUP_SEGMENT = 504 * KIB  # one piece of mail, and whole pieces of a paced channel
GROUP_SEGMENTS = 3
GROUP_SMALL = 64 * KIB  # a smaller array, or part of an allgather, travels whole
GROUP_EARLY = 256 * MIB  # of unreceived messages by rank, that a client takes out of that room
SIDE_POOL = 256 * MIB  # a daemon's room for collectives and notes
MOST_CREDIT = 16 * MIB  # that one sender holds in advance
ROUTE_WINDOW = 4 * MIB  # a client's bytes under way to one destination, for each card
OPENING_WINDOW = 16 * KIB  # of those, before its daemon has answered
STREAM_WINDOW = 4 * MIB
SPARE_ROOM = 2 * ROUTE_WINDOW  # at least, for mail before a message that a receive waits for
JAM_TIME = 0.25  # seconds for which a receive waits for room to come by itself
SLOW_TIME = 0.5  # seconds after which a slow sender's room goes to those who wait
SLOW_BYTES = 4 * MIB  # a large message is slow if it brings less in either time
LEAST_LEAD = 2 * ROUTE_WINDOW  # of large mail that waits, before its senders are braked
FRESH_PAGES = 2e9  # bytes a second, roughly, which sets how long that lasts
BRAKING = 0.05  # seconds, at most
STALL = 2.0  # seconds for which senders wait in vain before it is called a stall
FLOW_IDLE = 1.0  # seconds without mail, after which a flow gives its credit back
OUTBOUND_POOL = 64 * MIB  # accepted mail that its mailbox has no room for yet

# Links.
KEY_LIFE = 64 * GIB  # bytes that a node seals before all its keys are replaced
FIRST_KEY_LIFE = MIB  # short, so that replacing keys is no rare event that fails unseen
LINK_WINDOW = 2 * MIB  # in flight, unless the path is long
WIDEST_WINDOW = 16 * MIB  # to which that and ROUTE_WINDOW grow if it is
READ_WINDOW = 4 * MIB  # of mail that a node reads from another by RMA, for each card
REORDER_BYTES = WIDEST_WINDOW + LINK_WINDOW  # a whole window may overtake on other cards
CALL_SIZE = 512 * MIB  # also for all of a link's unfinished calls together
PARTIAL_CALLS = 16  # long ones, of which a link has brought only the first parts
FLOW_POSITION = 1 << 60  # bytes, or messages, in the life of a flow
GAPS = 65536  # failed flows that a daemon remembers, as their sender and as their receiver
GAP_FLOWS = 16  # that have failed in a row between two addresses, and are counted exactly
LINK_FAREWELL = 0.5  # seconds for peers to acknowledge that a stopping daemon takes no more
PROBES = 256  # unanswered, that a link remembers
RELAY_QUEUE = 4 * MIB  # for one destination
RELAY_POOL = 32 * MIB
RELAY_CANDIDATES = 64  # looked at for one round of probes
RELAY_HOPS = 4
TRANSFER_PIECE = 1 * MIB
TRANSFER_WINDOW = 8 * MIB  # of puts and gets, to one node
TRANSFER_STEPS = 64
LEASE_IDLE = 5.0  # seconds before an unused lease on a region is given back
GATES = 16384  # mappings through which peers write by RMA; beyond them, puts come in frames
GATE_SPACE = 16 * REGION_SIZE  # bytes of address space for those
REST_AFTER_FENCE = 1.0  # seconds in frames, so that RMA which always fails costs few gates
REOPEN_PAUSE = 1.0  # seconds between reopenings of one endpoint
BURIED_MAPPINGS = 1024  # kept for transfers that a lost peer never finished


def spare_room(mailbox_limit: int) -> int:
    return max(mailbox_limit, SPARE_ROOM)


def overdrawn(mailbox_limit: int) -> int:
    """A mailbox at its fullest: with its spare room, and the message that a receive waits for."""
    return 2 * mailbox_limit + spare_room(mailbox_limit)
