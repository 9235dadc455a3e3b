"""The relations between limits that the code relies on."""

import pytest

from rml import limits

RELATIONS = [
    # The defaults
    "DASK_INLINE < DASK_SHARD <= MAILBOX_LIMIT <= DAEMON_LIMIT",
    "BENCH_TRIAL <= min(MESSAGE_LIMIT, REGION_SIZE)",
    "BENCH_IN_FLIGHT <= min(REQUESTS, TRANSFERS)",
    "PARALLEL_QUERIES <= QUERIES",
    # A frame holds any batch, and a window any piece.
    "EAGER_LIMIT < FRAME_PAYLOAD < MAX_FRAME <= LINK_WINDOW <= REORDER_BYTES",
    "2 * (EAGER_LIMIT + 16) <= OUTBOUND_RING and 2 * MAX_FRAME <= MAIL_RING",
    "2 * (CONTROL_RECORD + 24) <= min(NOTICE_RING, OUTBOUND_RING)",
    "EAGER_LIMIT < PIECE <= min(ROUTE_WINDOW, STREAM_WINDOW, READ_WINDOW) and PIECE % PAGE == 0",
    "2 * LEAST_LAST_PIECE + PAGE <= PIECE",
    "TRANSFER_PIECE <= min(TRANSFER_WINDOW, NODE_STAGING)",
    "FRAME_PAYLOAD + BATCH_OVERHEAD <= MAILBOX_FLOOR",
    "GROUP_LEAD + GROUP_PART < GROUP_LANE and GROUP_LANE + NOTE_LANE <= SIDE_POOL",
    "GROUP_SEGMENT <= min(GROUP_PART, PIECE) and GROUP_SEGMENT % 32 == 0",  # it splits no element
    "GROUP_SEGMENT % CHANNEL_PACED_PIECE == 0",
    "NODE_STAGING <= TRANSFER_STAGING < STAGING_AREA",
    # A channel's window holds any message that counts, and its wires any frame.
    "CHANNEL_SMALL < CHANNEL_UNASKED and 2 * (CHANNEL_UNASKED + CHANNEL_OVERHEAD) < CHANNEL_WINDOW",
    "CHANNEL_SMALL <= CHANNEL_RING_PIECE <= min(CHANNEL_PIECE, CHANNEL_RING // 4)",
    "CHANNEL_SMALL <= CHANNEL_PACED_PIECE <= CHANNEL_PIECE",
    "CHANNEL_LARGE_FRAMES < CHANNEL_FRAMES and CHANNEL_RECEIVES < CHANNEL_BUFFERS",
    "(CHANNEL_CHECKS + 2) * CHANNEL_CHECK < 1",
    # A note holds any offer or wait, and a call the whole directory.
    "max(OFFER_INFO, 12 * WAIT_TEXT) < NOTE_SIZE and 2 * DIRECTORY < CALL_SIZE",
    # A batch holds any small message, a frame any batch or piece, and a ring two batches.
    "EAGER_LIMIT + TOPIC_LENGTH + 64 <= TOPIC_BATCH <= TOPIC_PIECE < SUBSCRIPTION_RING // 2",
    "TOPIC_PIECE + TOPIC_LENGTH * (TOPIC_LENGTH // 2 + 32) < FRAME_PAYLOAD < TOPIC_WINDOW // 4",
    # An executor keeps within what a client may have.
    "BATCH_TASKS < 256 and RECALLS <= TRANSFERS and WORKERS <= CALLEES and EXECUTORS <= REGIONS",
    "3 * (BATCHED_TASKS + 2 * WORKERS) <= REQUESTS",
    # A job fits into a cluster.
    "max(SEED_HOSTS, LOCAL_DAEMONS) <= HOSTS <= min(MAX_MEMBERS, HOST_MENTIONS)",
    "NAME_LENGTH + len('[]:65535') < ADDRESS_FILE_SIZE",
    # A control message holds a batch of the largest records in ASCII.
    "CONTROL_RECORDS * (MAX_ENDPOINTS * 5 * ADVERT_FIELD + 3 * NAME_LENGTH) < CONTROL_MESSAGE",
    "CONTROL_MESSAGE < CONTROL_BACKLOG",
    # What is kept of the log holds a whole line.
    "LOG_LINE < LOG_TAIL < FOREIGN_LINE < LOG_BACKLOG",
    # The wait that knows the cause ends first.
    "DOCTOR_TRIAL_TIMEOUT < DOCTOR_CHILD_TIMEOUT",
    "BLAME_GRACE < STOP_GRACE",
    "METRICS_CONNECTIONS * METRICS_PAUSE < METRICS_TIMEOUT",
]


@pytest.mark.parametrize("relation", RELATIONS)
def test_relation(relation):
    assert eval(relation, dict(vars(limits)))
