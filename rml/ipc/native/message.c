/* Message: what a receive returns. It is in C because one is made for every message. */
#include "native.h"

#include "message.h"

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"source", "tag", "data", "missed", "rank", NULL};
    PyObject *source, *data;
    unsigned long long tag;
    unsigned int missed = 0;
    int rank = -1;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "UKS|Ii", names, &source, &tag, &data, &missed,
                                     &rank))
        return NULL;
    PyObject *message = message_of((PyObject *)type, source, tag, data, missed);
    if (message)
        ((Message *)message)->rank = rank;
    return message;
}

static void message_dealloc(Message *self) {
    Py_DECREF(self->source);
    Py_DECREF(self->data);
    free_instance((PyObject *)self);
}

static PyObject *message_repr(Message *self) {
    Py_ssize_t size = PyObject_Length(self->data);
    return size < 0 ? NULL
                    : PyUnicode_FromFormat("<rml.Message from %U, tag %llu, %zd bytes>",
                                           self->source, self->tag, size);
}

static PyObject *message_reduce(Message *self, PyObject *Py_UNUSED(unused)) {
    return Py_BuildValue("O(OKNIi)", Py_TYPE((PyObject *)self), self->source, self->tag,
                         PyBytes_FromObject(self->data), self->missed, self->rank);
}

static PyObject *message_obj(Message *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"into", NULL};
    PyObject *into = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:obj", names, &into))
        return NULL;
    static PyObject *decode; /* an import takes longer than a small object does */
    if (!decode) {
        PyObject *codec = PyImport_ImportModule("rml.formats.objects");
        decode = codec ? PyObject_GetAttrString(codec, "decode") : NULL;
        Py_XDECREF(codec);
    }
    return decode ? PyObject_CallFunctionObjArgs(decode, self->data, into, NULL) : NULL;
}

static PyObject *message_rank(Message *self, void *Py_UNUSED(unused)) {
    return self->rank < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(self->rank);
}

static PyGetSetDef properties[] = {
    {"rank", (getter)message_rank, NULL, "The sender's rank, if it came within a group.", NULL},
    {0}};

static PyMethodDef methods[] = {
    {"obj", METHOD(message_obj), METH_VARARGS | METH_KEYWORDS,
     "obj($self, into=None)\n--\n\nThe object that send_obj sent. Its arrays fill those of `into`."},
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
                              {Py_tp_members, members},   {Py_tp_getset, properties},
                              {0}};

PyType_Spec message_spec = {"rml.Message", sizeof(Message), 0, Py_TPFLAGS_DEFAULT, slots};
