"""What the two ends of a channel send each other. A frame is a ring's record, of these kinds.

Each direction numbers its messages from 1. A frame's word is that number, unless said otherwise.
"""

HELLO = 1  # the word and two more are the wire's own
READY = 2  # the word answers that
PING = 3  # its payload is padding
MESSAGE = 4  # a small one. The word is its tag
# A large one: its tag; its size, and its address if the receiver may copy it from there. The first
# piece comes with it, if that need not wait.
BEGIN = 5
PIECE = 6  # the last makes the message whole, unless its sender has recalled it
GAP = 7  # between nodes, and at the start of a frame: its record follows this one
VOID = 8  # its sender has given up
ASK = 9  # from the receiver, for the pieces
TAKEN = 10  # from the receiver, which has copied the message
CREDIT = 11  # the word is the cost of all that has been taken
SYNC = 12  # asks for an ARRIVED
ARRIVED = 13  # the word counts the messages that have
# Between nodes. Its sender has found the TCP socket, which was dialled from the port in the word.
# With zero it has not, and asks the other end to.
SOCKET = 14

# How an end has left, as it tells the other through the daemons.
UNOPENED, ABORTED, CLOSED = range(3)
