/* Making a Message, for the client's compiled modules to inline. */
#ifndef RML_MESSAGE_H
#define RML_MESSAGE_H

#include "ring.h"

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

#endif
