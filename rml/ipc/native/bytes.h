/* What of copying has to do with Python: its lock, and its memory. */
#ifndef RML_BYTES_H
#define RML_BYTES_H

#include "ring.h"

#include <sys/mman.h>

#define HUGE_PAGE (UINT64_C(2) << 20)
/* A copy that is longer lets other threads run. */
#define BRIEF_COPY (120 << 10)

/* As copy_part, for a thread that holds the GIL. */
static inline void copy_bytes(char *target, const char *source, size_t size, size_t position,
                              Crossing *crossing) {
    if (size <= 1024) {
        if (size)
            memcpy(target, source, size);
        return;
    }
    PyThreadState *thread = size > BRIEF_COPY ? PyEval_SaveThread() : NULL;
    copy_part(target, source, size, position, crossing);
    if (thread)
        PyEval_RestoreThread(thread);
}

/* Filling fresh memory is mostly page faults, and huge pages spare nearly all of them. */
static inline PyObject *fresh_bytes(uint64_t size) {
    PyObject *data = PyBytes_FromStringAndSize(NULL, size);
    if (data && size >= 2 * HUGE_PAGE) {
        uintptr_t start = (uintptr_t)PyBytes_AsString(data), skipped = -start % HUGE_PAGE;
        madvise((void *)(start + skipped), (size - skipped) & -HUGE_PAGE, MADV_HUGEPAGE);
    }
    return data;
}

#endif
