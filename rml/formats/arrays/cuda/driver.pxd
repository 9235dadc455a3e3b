cimport cython

cdef enum:
    ON_HOST = 1  # kinds of memory
    ON_DEVICE = 2
    NON_BLOCKING = 1  # a stream that does not wait for the default one
    UNTIMED = 2  # an event

ctypedef unsigned long long Address
ctypedef void *Handle

cdef struct Side:
    size_t x, y
    int kind
    void *host
    Address device
    Handle array
    size_t pitch

cdef struct Rows:  # CUDA_MEMCPY2D
    Side source, target
    size_t width, height

# Each gives zero or an error's code. Only the first loads the driver, and so may raise.
cdef struct Calls:
    int (*init)(unsigned flags) except? 500 nogil
    int (*error_name)(int code, const char **name) noexcept nogil
    int (*find_device)(int *device, int number) noexcept nogil
    int (*retain_context)(Handle *context, int device) noexcept nogil
    int (*push_context)(Handle context) noexcept nogil
    int (*pop_context)(Handle *context) noexcept nogil
    int (*pin)(void **memory, size_t size, unsigned flags) noexcept nogil
    int (*make_stream)(Handle *stream, unsigned flags) noexcept nogil
    int (*await_stream)(Handle stream) noexcept nogil
    int (*make_event)(Handle *event, unsigned flags) noexcept nogil
    int (*record)(Handle event, Handle stream) noexcept nogil
    int (*await_event)(Handle event) noexcept nogil
    int (*to_host)(void *target, Address source, size_t size, Handle stream) noexcept nogil
    int (*to_device)(Address target, const void *source, size_t size, Handle stream) noexcept nogil
    int (*copy_rows)(const Rows *rows, Handle stream) noexcept nogil


@cython.final
cdef class Gpu:
    cdef Calls calls
    cdef list pipelines  # the one that has rested longest comes first
    cdef bint forgotten
    cdef Handle _context
    cdef str _name
    cdef list _idle_streams

    cdef int enter(self) noexcept nogil
    cdef void leave(self) noexcept nogil
    cdef int check(self, int code) except -1


cpdef Gpu gpu_numbered(int number)
