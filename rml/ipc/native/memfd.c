/* Anonymous files. A Python built against an old C library, as conda-forge's is, lacks these calls. */
#include "native.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef F_ADD_SEALS /* the kernel's numbers, which glibc names from 2.27 on */
#define F_ADD_SEALS 1033
#define F_GET_SEALS 1034
#define F_SEAL_SEAL 1
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4
#endif

#define SIZE_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

PyObject *memory_file(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    long fd = syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

PyObject *seal_size(PyObject *Py_UNUSED(module), PyObject *file) {
    int fd = PyObject_AsFileDescriptor(file);
    if (fd < 0)
        return NULL;
    if (fcntl(fd, F_ADD_SEALS, SIZE_SEALS) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

PyObject *size_is_sealed(PyObject *Py_UNUSED(module), PyObject *file) {
    int fd = PyObject_AsFileDescriptor(file);
    if (fd < 0)
        return NULL;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    return PyBool_FromLong((seals & SIZE_SEALS) == SIZE_SEALS);
}
