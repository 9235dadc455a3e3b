"""The frame format: a header, then chunks. `codec` reads and writes it."""

from rml import limits

HEADER_SIZE = 56
CHUNK_HEAD = 24
IDENT_SIZE = 8  # a token is the sender's ident and then the link's secret

# Kinds of frame. Only DATA is numbered and replayed.
DATA = 0
ACK = 1
PROBE = 2  # asks for an ANSWER on the path by which it came
ANSWER = 3
ENVELOPE = 4  # the destination's ident and a whole frame; its sequence number counts the hops
QUESTION = 5  # asks for a RECEIPT by the same card, as does a frame of data with a ticket
RECEIPT = 6
PINNED = 0x80  # added to the kind on the link that keeps to the provider it arrives on

# Kinds of chunk, with their subject and argument. From 10 on they are calls: the flow, if the
# call is about one, and the serial number, if it is a request or an answer.
RECORDS = 0  # small messages: the flow, their count
FRAGMENT = 1  # part of a piece of a large message: the flow, the size of the piece
PART = 2  # of a chunk that is too long for a frame: a number that they share, 1 if more follow
WRITE = 3  # a put in frames: the lease, the offset in the region
FILL = 4  # bytes that answer a request: its serial number, their offset

# A last body of this size is the frame's tail: it is sent, or sealed, from where it lies.
SMALLEST_TAIL = 32 * limits.KIB
# Follows a tail that is sent in the clear. The sender blanks it before the tail's memory may
# change, and a provider that reads in order then sends a frame which the receiver drops.
INTACT = b"\xff" * 8

COUNTER_SIZE = 8
TAG_SIZE = 16
SEAL_SIZE = COUNTER_SIZE + TAG_SIZE  # a tail has a tag of its own
ENVELOPE_SIZE = HEADER_SIZE + IDENT_SIZE + SEAL_SIZE + TAG_SIZE
WRAPPING = ENVELOPE_SIZE + SEAL_SIZE + TAG_SIZE  # the most that is added to a frame on its way
FRAME_CAPACITY = limits.MAX_FRAME - WRAPPING - HEADER_SIZE
SMALL_CAPACITY = limits.SMALL_FRAME - WRAPPING - HEADER_SIZE


class MalformedFrame(ValueError):
    """The sender is at fault: it broke the format or the protocol."""
