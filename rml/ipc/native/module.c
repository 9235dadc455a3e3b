/* rml.ipc._native: shared memory, rings, and messages. */
#include "native.h"

PyTypeObject *bell_type, *ring_type;

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

bool check_arity(const char *name, Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted)
        PyErr_Format(PyExc_TypeError, "%s takes %zd arguments, not %zd", name, wanted, given);
    return given == wanted;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **kept) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (kept)
        *kept = type;
    return type && PyModule_AddType(module, type) == 0;
}

static PyMethodDef functions[] = {{"address_of", address_of, METH_O, NULL},
                                  {"exit_on_bus_error", exit_on_bus_error, METH_O, NULL},
                                  {"uncapture_on_crash", uncapture_on_crash, METH_VARARGS, NULL},
                                  {"memory_file", memory_file, METH_VARARGS, NULL},
                                  {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "rml.ipc._native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && add_type(module, &mapping_spec, NULL) &&
        add_type(module, &bell_spec, &bell_type) && add_type(module, &ring_spec, &ring_type) &&
        add_type(module, &message_spec, NULL))
        return module;
    Py_XDECREF(module);
    return NULL;
}
