/* Anonymous files. A Python built against an old C library, as conda-forge's is, lacks the call. */
#include "native.h"

#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

PyObject *memory_file(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    long fd = syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}
