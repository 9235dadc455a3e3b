"""A collective's signature: all that its members have to agree on."""

import struct

BARRIER, BROADCAST, ALLGATHER, GATHER, SCATTER, ALLTOALL, SPLIT = range(7)
ALLREDUCE, REDUCE, REDUCE_SCATTER = range(7, 10)

OPS = ("sum", "prod", "min", "max", "mean", "and", "or", "xor")
ELEMENTS = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "longdouble"),
    *("complex64", "complex128", "clongdouble"),
)
NUMBER = len(ELEMENTS)  # of Python's own, whichever kind

# The kind, the op, the element, the root or else the rows that are split, the count of elements.
SIGNATURE = struct.Struct("<BBB5xQQ")
sign = SIGNATURE.pack

_SPELLINGS = (
    *("barrier()", "broadcast(root={root})", "allgather()", "gather(root={root})"),
    *("scatter(root={root})", "alltoall()", "split()", "allreduce({array}, op={op!r})"),
    "reduce({array}, op={op!r}, root={root})",
    "reduce_scatter({array} in {root} rows, op={op!r})",
)


def spell(signature: bytes) -> str:
    kind, op, element, root, count = SIGNATURE.unpack(signature)
    array = "a number" if element == NUMBER else f"{count} of {ELEMENTS[element]}"
    return _SPELLINGS[kind].format(root=root, op=OPS[op], array=array)
