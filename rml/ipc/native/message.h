/* Making a Message, and copying a large one, for the client's compiled modules to inline. */
#ifndef RML_MESSAGE_H
#define RML_MESSAGE_H

#include "ring.h"

#include <sys/mman.h>

#define HUGE_PAGE (UINT64_C(2) << 20)
/* A copy that is longer lets other threads run. */
#define BRIEF_COPY (120 << 10)

typedef struct {
    PyObject_HEAD
    PyObject *source;
    PyObject *data;
    unsigned long long tag;
    unsigned int missed;
    int rank; /* or -1 */
} Message;

static inline PyObject *message_of(PyObject *type, PyObject *source, uint64_t tag, PyObject *data,
                                   uint32_t missed) {
    Message *self = PyObject_New(Message, (PyTypeObject *)type);
    if (self) {
        self->source = Py_NewRef(source);
        self->tag = tag;
        self->missed = missed;
        self->rank = -1;
        self->data = Py_NewRef(data);
    }
    return (PyObject *)self;
}

/* On AMD's Zen 3 a long memcpy is 15 times slower if the target lies a few bytes further into its
 * page than the source. That is where malloc puts a large array, and our pieces begin on a page. */
static inline void copy_long(char *target, const char *source, size_t size) {
    size_t step = ((uintptr_t)target - (uintptr_t)source - 1) % 4096 < 31 ? 1024 : size;
    for (size_t done = 0; done < size; done += step)
        memcpy(target + done, source + done, size - done < step ? size - done : step);
}

static inline void copy_bytes(char *target, const char *source, size_t size) {
    if (size <= 1024) {
        if (size)
            memcpy(target, source, size);
        return;
    }
    PyThreadState *thread = size > BRIEF_COPY ? PyEval_SaveThread() : NULL;
    copy_long(target, source, size);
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
