/* Bell: tells the other process that there is news, with a system call only if it sleeps. */
#include "native.h"

static PyObject *bell_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Bell *self = (Bell *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    if (PyArg_ParseTuple(args, "w*i", &self->memory, &self->fd)) {
        self->shared = self->memory.buf;
        if (self->memory.len >= (Py_ssize_t)sizeof(SharedBell) &&
            (uintptr_t)self->shared % CACHE_LINE == 0)
            return (PyObject *)self;
        PyErr_SetString(PyExc_ValueError, "a bell needs 128 aligned bytes");
    }
    Py_DECREF(self);
    return NULL;
}

static void bell_dealloc(Bell *self) {
    PyBuffer_Release(&self->memory);
    free_instance((PyObject *)self);
}

static PyObject *bell_count_method(Bell *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(bell_count(self));
}

static PyObject *bell_arm_method(Bell *self, PyObject *seen) {
    uint64_t count = PyLong_AsUnsignedLongLongMask(seen);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(bell_arm(self, count));
}

static PyObject *bell_ring_method(Bell *self, PyObject *Py_UNUSED(unused)) {
    bell_ring(self);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"ring", METHOD(bell_ring_method), METH_NOARGS, NULL},
                                {"count", METHOD(bell_count_method), METH_NOARGS, NULL},
                                {"arm", METHOD(bell_arm_method), METH_O, NULL},
                                {0}};

static PyMemberDef members[] = {{"seen", T_ULONGLONG, offsetof(Bell, seen), 0, NULL},
                                {"fd", T_INT, offsetof(Bell, fd), 0, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, bell_new},
                              {Py_tp_dealloc, bell_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec bell_spec = {"rml.ipc._native.Bell", sizeof(Bell), 0, Py_TPFLAGS_DEFAULT, slots};
