/* What the files of rml.ipc._native share. Every function needs the GIL unless it says not. */
#ifndef RML_NATIVE_H
#define RML_NATIVE_H

#include "ring.h"

#include <structmember.h>

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

extern PyType_Spec mapping_spec, bell_spec, ring_spec, message_spec;
extern PyTypeObject *bell_type, *ring_type;

void free_instance(PyObject *self);
bool check_arity(const char *name, Py_ssize_t given, Py_ssize_t wanted);
PyObject *address_of(PyObject *module, PyObject *buffer);
PyObject *exit_on_bus_error(PyObject *module, PyObject *line);
PyObject *uncapture_on_crash(PyObject *module, PyObject *args);
PyObject *memory_file(PyObject *module, PyObject *args);

#endif
