/* Message: what a receive returns. It is in C because one is made for every message. */
#include "native.h"

typedef struct {
    PyObject_HEAD
    PyObject *source;
    PyObject *data;
    unsigned long long tag;
} Message;

static PyObject *assemble(PyObject *source, uint64_t tag, PyObject *owned_data) {
    Message *self = owned_data ? PyObject_New(Message, message_type) : NULL;
    if (!self) {
        Py_XDECREF(owned_data);
        return NULL;
    }
    self->source = Py_NewRef(source);
    self->tag = tag;
    self->data = owned_data;
    return (PyObject *)self;
}

PyObject *message_new(PyObject *source, uint64_t tag, const char *data, Py_ssize_t size) {
    return assemble(source, tag, PyBytes_FromStringAndSize(data, size));
}

static PyObject *construct(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *keywords) {
    static char *names[] = {"source", "tag", "data", NULL};
    PyObject *source, *data;
    unsigned long long tag;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "UKS", names, &source, &tag, &data))
        return NULL;
    return assemble(source, tag, Py_NewRef(data));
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
    return Py_BuildValue("O(OKO)", message_type, self->source, self->tag, self->data);
}

static PyObject *message_obj(Message *self, PyObject *Py_UNUSED(unused)) {
    PyObject *codec = PyImport_ImportModule("rml.fragment.objects");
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
    {0}};

static PyType_Slot slots[] = {{Py_tp_new, construct},     {Py_tp_dealloc, message_dealloc},
                              {Py_tp_repr, message_repr}, {Py_tp_methods, methods},
                              {Py_tp_members, members},   {0}};

PyType_Spec message_spec = {"rml.Message", sizeof(Message), 0, Py_TPFLAGS_DEFAULT, slots};
