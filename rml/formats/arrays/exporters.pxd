from libc.string cimport strchr

from rml.formats.arrays.layout cimport Layout


cdef inline bint holds_pointers(const char *format) noexcept:
    """Objects, C strings, pointers or functions. `Zd` is a complex number, and `:x:` a name."""
    cdef bint in_name = False
    while format and format[0]:
        if format[0] == b":":
            in_name = not in_name
        elif not in_name and format[0] in b"OPz&XZ":
            if format[0] != b"Z" or not format[1] or not strchr(b"fdg", format[1]):
                return True
        format += 1
    return False


cpdef Layout layout_of(given)
