/* Message: what a receive returns. It is in C because one is made for every message. */
#include "native.h"

#include <sys/mman.h>

#define HUGE_PAGE (UINT64_C(2) << 20)

typedef struct {
    PyObject_HEAD
    PyObject *source;
    PyObject *data;
    unsigned long long tag;
    unsigned int missed;
} Message;

PyObject *message_of(PyObject *source, uint64_t tag, PyObject *owned_data, uint32_t missed) {
    Message *self = owned_data ? PyObject_New(Message, message_type) : NULL;
    if (!self) {
        Py_XDECREF(owned_data);
        return NULL;
    }
    self->source = Py_NewRef(source);
    self->tag = tag;
    self->missed = missed;
    self->data = owned_data;
    return (PyObject *)self;
}

/* On AMD's Zen 3 a long memcpy is 15 times slower if the target lies a few bytes further into its
 * page than the source. That is where malloc puts a large array, and our pieces begin on a page. */
static void copy_out(char *target, const char *source, size_t size) {
    size_t step = ((uintptr_t)target - (uintptr_t)source - 1) % 4096 < 31 ? 1024 : size;
    for (size_t done = 0; done < size; done += step)
        memcpy(target + done, source + done, size - done < step ? size - done : step);
}

PyObject *copy_piece(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer into, piece;
    if (!PyArg_ParseTuple(args, "w*y*", &into, &piece))
        return NULL;
    bool fits = piece.len <= into.len;
    copy_out(into.buf, piece.buf, fits ? piece.len : 0);
    PyBuffer_Release(&into);
    PyBuffer_Release(&piece);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the piece does not fit");
}

/* Filling fresh memory is mostly page faults, and huge pages spare nearly all of them. */
static PyObject *fresh_bytes(uint64_t size) {
    PyObject *data = PyBytes_FromStringAndSize(NULL, size);
    if (data && size >= 2 * HUGE_PAGE) {
        uintptr_t start = (uintptr_t)PyBytes_AsString(data), skipped = -start % HUGE_PAGE;
        madvise((void *)(start + skipped), (size - skipped) & -HUGE_PAGE, MADV_HUGEPAGE);
    }
    return data;
}

/* A description is 64-bit words: the message's size, then each piece's offset and size. */
PyObject *gather(Py_buffer *arena, const char *description, size_t length, Py_buffer *into) {
    uint64_t size = UINT64_MAX, filled = 0, piece[2], room = arena->len;
    if (length % sizeof piece == sizeof size)
        memcpy(&size, description, sizeof size);
    if (size > room || (into && size > (uint64_t)into->len))
        return PyErr_Format(PyExc_ValueError, "corrupt ring: a large message has no such size");
    PyObject *data = fresh_bytes(into ? 0 : size);
    if (!data)
        return NULL;
    char *target = into ? into->buf : PyBytes_AsString(data);
    for (size_t at = sizeof size; at < length; at += sizeof piece) {
        memcpy(piece, description + at, sizeof piece);
        if (piece[0] > room || piece[1] > room - piece[0] || piece[1] > size - filled)
            break;
        copy_out(target + filled, (char *)arena->buf + piece[0], piece[1]);
        filled += piece[1];
    }
    if (filled == size)
        return data;
    Py_DECREF(data);
    return PyErr_Format(PyExc_ValueError, "corrupt ring: a large message lacks pieces");
}

static PyObject *construct(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *keywords) {
    static char *names[] = {"source", "tag", "data", "missed", NULL};
    PyObject *source, *data;
    unsigned long long tag;
    unsigned int missed = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "UKS|I", names, &source, &tag, &data, &missed))
        return NULL;
    return message_of(source, tag, Py_NewRef(data), missed);
}

static void message_dealloc(Message *self) {
    Py_DECREF(self->source);
    Py_DECREF(self->data);
    free_instance((PyObject *)self);
}

static PyObject *message_repr(Message *self) {
    return PyUnicode_FromFormat("<rml.Message from %U, tag %llu, %zd bytes>", self->source,
                                self->tag, PyBytes_Size(self->data));
}

static PyObject *message_reduce(Message *self, PyObject *Py_UNUSED(unused)) {
    return Py_BuildValue("O(OKOI)", message_type, self->source, self->tag, self->data,
                         self->missed);
}

static PyObject *message_obj(Message *self, PyObject *Py_UNUSED(unused)) {
    PyObject *codec = PyImport_ImportModule("rml.formats.objects");
    PyObject *result = codec ? PyObject_CallMethod(codec, "decode", "O", self->data) : NULL;
    Py_XDECREF(codec);
    return result;
}

static PyMethodDef methods[] = {
    {"obj", METHOD(message_obj), METH_NOARGS, "The object that send_obj sent."},
    {"__reduce__", METHOD(message_reduce), METH_NOARGS, NULL},
    {0}};

static PyMemberDef members[] = {
    {"source", T_OBJECT_EX, offsetof(Message, source), READONLY, "The sender's address."},
    {"tag", T_ULONGLONG, offsetof(Message, tag), READONLY, "The sender's tag."},
    {"data", T_OBJECT_EX, offsetof(Message, data), READONLY, "The message's bytes."},
    {"missed", T_UINT, offsetof(Message, missed), READONLY,
     "How many of the sender's messages were lost just before this one."},
    {0}};

static PyType_Slot slots[] = {{Py_tp_new, construct},     {Py_tp_dealloc, message_dealloc},
                              {Py_tp_repr, message_repr}, {Py_tp_methods, methods},
                              {Py_tp_members, members},   {0}};

PyType_Spec message_spec = {"rml.Message", sizeof(Message), 0, Py_TPFLAGS_DEFAULT, slots};
