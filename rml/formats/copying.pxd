# What ipc/native/copy.h and bytes.h offer. They are inlined, so there is no module to import.

from libc.stdint cimport uint64_t


cdef extern from "copy.h" nogil:
    ctypedef struct Crossing:
        pass

    void copy_long(char *target, const char *source, size_t size)
    void copy_past_cache(char *target, const char *source, size_t size)
    void copy_part(char *target, const char *source, size_t size, size_t position,
                   Crossing *crossing)

cdef extern from "bytes.h":
    enum: BRIEF_COPY
    void copy_bytes(char *target, const char *source, size_t size, size_t position,
                    Crossing *crossing)
    bytes fresh_bytes(uint64_t size)
