# cython: nonecheck=False
"""Finds the layout of a buffer, a NumPy array, a torch tensor or whatever has DLPack.

It refuses what is more than its bytes. It loads no library: whoever has an array has done that.
For one in CUDA memory, it waits for the work that is queued on it.
"""

cimport cython
from cpython.buffer cimport (
    PyBUF_RECORDS_RO,
    PyBUF_STRIDED_RO,
    PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

import importlib
import sys
from functools import partial

cdef struct DLTensor:
    char *data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides  # in items; null for C order
    uint64_t byte_offset

cdef struct DLManagedTensorVersioned:
    uint32_t major, minor
    void *manager
    void *deleter
    uint64_t flags
    DLTensor tensor

cdef enum:
    DLPACK_HANDLE = 3  # codes
    DLPACK_BOOL = 6
    DLPACK_READ_ONLY = 1  # flags
    DLPACK_COPIED = 2

cdef tuple DLPACK_HOST_DEVICES = (1, 3, 11)  # plain memory, and that pinned by CUDA or ROCm
cdef tuple DLPACK_CUDA_DEVICES = (2, 13)  # its own memory, and managed memory
cdef dict DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
cdef bint LITTLE_ENDIAN = sys.byteorder == "little"
cdef dict modules = sys.modules


cpdef Layout layout_of(given):
    if type(given) is Layout:
        return given
    if isinstance(given, str):  # NumPy's strings have a buffer, in UTF-32
        raise refusal("expected a buffer, not {} (encode it, or use send_obj)", given)
    if PyObject_CheckBuffer(given):
        return of_buffer(given)
    tensor_type = getattr(modules.get("torch"), "Tensor", None)
    if tensor_type is not None and isinstance(given, tensor_type):
        return of_tensor(given, tensor_type, True)
    return of_dlpack(given, None)


cdef refusal(str text, given):
    return TypeError(text.format(type(given).__name__))


cdef on_a_device(given):
    return refusal(
        "this {} is in GPU memory, which rml can use only if it is CUDA's and has DLPack; "
        "copy it to the host",
        given,
    )


cdef gpu_numbered(number):
    return importlib.import_module("rml.formats.arrays.cuda.driver").gpu_numbered(number)


cdef Layout through(gpu, Layout layout):
    if not layout.size:
        return layout
    return importlib.import_module("rml.formats.arrays.cuda.memory").through(gpu, layout)


cdef of_pointers():
    return TypeError(
        "this buffer holds pointers, such as those to an array's Python objects, which mean "
        "nothing in another process; use astype() for a plain dtype, or send_obj with tolist()"
    )


cdef Layout of_buffer(given):
    cdef Layout layout = Layout.__new__(Layout)
    cdef Py_buffer *view = &layout.view
    cdef int axis, flags = PyBUF_RECORDS_RO
    numpy = modules.get("numpy")
    if numpy is not None and isinstance(given, (numpy.ndarray, numpy.generic)):
        if type(given) is not numpy.ndarray and hasattr(type(given), "mask"):
            raise TypeError(
                "a masked array would lose its mask; use array.filled(value), or array.data and "
                "numpy.ma.getmaskarray(array) as two buffers"
            )
        if given.dtype.hasobject:
            raise of_pointers()
        flags = PyBUF_STRIDED_RO  # no format: datetime64 and others have none
    elif "cupy" in modules and in_cuda_memory(given):  # its buffer would wait for no kernel
        return of_dlpack(given, None)
    try:
        PyObject_GetBuffer(given, view, flags)
    except (TypeError, ValueError, BufferError) as error:
        return of_dlpack(given, error)
    if holds_pointers(view.format):
        raise of_pointers()
    layout.readonly = view.readonly
    layout.begin(<char *>view.buf, view.itemsize if view.strides else view.len)
    for axis in reversed(range(view.ndim if view.strides else 0)):
        layout.repeat(view.shape[axis], view.strides[axis])
    return layout


def check_tensor(tensor):
    """Raises what `layout_of` would, and waits for no kernel."""
    of_tensor(tensor, modules["torch"].Tensor, False)


cdef check_kind(tensor, tensor_type):
    if not tensor.is_cpu:
        if tensor.is_meta:
            raise TypeError("a meta tensor has no data; use one on the CPU")
        if not tensor.is_cuda or modules["torch"].version.hip:  # it calls AMD's devices that too
            raise on_a_device(tensor)
    if tensor.is_nested:
        raise TypeError("a nested tensor is several; use those of tensor.unbind()")
    if tensor.layout is not modules["torch"].strided:
        raise TypeError(
            "a sparse or MKL-DNN tensor is more than one array; use tensor.to_dense(), "
            "or its indices and values"
        )
    if tensor.is_quantized:
        raise TypeError(
            "a quantized tensor would lose its scale; use tensor.dequantize(), "
            "or tensor.int_repr() and the scale"
        )
    if type(tensor).__torch_dispatch__ is not tensor_type.__torch_dispatch__:
        raise refusal("a {} is more than its memory; use the plain tensors that it wraps", tensor)


cdef Layout of_tensor(tensor, tensor_type, bint waits):
    """Not by DLPack, which refuses gradients and some dtypes, and misses the negative bit."""
    check_kind(tensor, tensor_type)
    cdef Layout layout = Layout.__new__(Layout)
    cdef size_t first, start
    cdef Py_ssize_t axis, item = tensor.element_size()
    try:
        storage = layout.owner = tensor.untyped_storage()  # the tensor may be given another
        first, start = tensor.data_ptr(), storage.data_ptr()
    except RuntimeError:
        raise refusal("this {} has no memory of its own; use a plain tensor", tensor) from None
    layout.begin(<char *>first, item)
    shape, strides = tensor.shape, tensor.stride()
    for axis in reversed(range(len(strides))):
        layout.repeat(shape[axis], item * <Py_ssize_t>strides[axis])
    if layout.size and (not start or layout.bounds()[1] > start + <size_t>storage.nbytes()):
        raise refusal("this {}'s storage has been freed or cut short; use a whole one", tensor)
    if not tensor.is_cpu:
        layout = through(gpu_numbered(tensor.device.index), layout)
        if waits:
            modules["torch"].cuda.current_stream(tensor.device).synchronize()
    if tensor.is_conj() or tensor.is_neg():
        invert_signs(layout, tensor, item)
    return layout


cdef invert_signs(Layout layout, tensor, Py_ssize_t item):
    """torch negates and conjugates lazily: the memory still has the old signs."""
    if not (tensor.is_complex() or tensor.is_floating_point()):
        raise TypeError("this tensor of integers is negated lazily; use tensor.resolve_neg()")
    cdef Py_ssize_t part = item // 2 if tensor.is_complex() else item
    cdef Py_ssize_t sign = part - 1 if LITTLE_ENDIAN else 0
    if not tensor.is_conj():
        layout.invert_signs(sign, part)
    else:
        layout.invert_signs(sign if tensor.is_neg() else part + sign, item)


def in_cuda_memory(given):
    """Of what is no torch tensor."""
    has_dlpack = hasattr(type(given), "__dlpack_device__")
    return has_dlpack and given.__dlpack_device__()[0] in DLPACK_CUDA_DEVICES


def items_of(given):
    """Of such an array: its dtype, as NumPy would name it, and its shape."""
    capsule = gpu_numbered(given.__dlpack_device__()[1]).after_queued_work(partial(export, given))
    cdef DLTensor *tensor = tensor_in(capsule, given)
    kind = DLPACK_KINDS.get(tensor.code) if tensor.lanes == 1 else None
    name = f"{kind}{tensor.bits}" if kind else f"DLPack's type {tensor.code}"
    shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
    return "bool" if tensor.code == DLPACK_BOOL else name, shape


cdef Layout of_dlpack(given, buffer_error):
    if hasattr(given, "__dlpack_device__"):
        kind, number = given.__dlpack_device__()
        if kind in DLPACK_CUDA_DEVICES and hasattr(given, "__dlpack__"):
            gpu = gpu_numbered(number)
            capsule = gpu.after_queued_work(partial(export, given))
            return through(gpu, of_capsule(capsule, given, DLPACK_CUDA_DEVICES))
        if kind not in DLPACK_HOST_DEVICES:
            raise on_a_device(given)
    elif hasattr(given, "__cuda_array_interface__"):
        raise on_a_device(given)
    if not hasattr(given, "__dlpack__"):
        if buffer_error is None or isinstance(buffer_error, TypeError):
            raise refusal("expected a buffer, not {} (such as bytes or an array)", given)
        raise ValueError(f"this {type(given).__name__} gives no buffer: {buffer_error}")
    return of_capsule(export(given, None), given, DLPACK_HOST_DEVICES)


def export(given, stream):
    """The array's library makes that CUDA stream wait for the work that it has queued."""
    keywords = {} if stream is None else {"stream": stream}
    try:
        try:
            return given.__dlpack__(max_version=(1, 0), **keywords)
        except TypeError:  # it is older than that
            return given.__dlpack__(**keywords)
    except BufferError as error:
        raise TypeError(f"this {type(given).__name__} gives no buffer: {error}") from None


cdef DLManagedTensorVersioned *versioned(capsule) noexcept:
    if not PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        return NULL
    return <DLManagedTensorVersioned *>PyCapsule_GetPointer(capsule, b"dltensor_versioned")


cdef DLTensor *tensor_in(capsule, given) except NULL:
    cdef DLManagedTensorVersioned *managed = versioned(capsule)
    if managed and managed.major == 1:
        return &managed.tensor
    if PyCapsule_IsValid(capsule, b"dltensor"):
        return <DLTensor *>PyCapsule_GetPointer(capsule, b"dltensor")
    raise refusal("this {} gives no capsule of DLPack 1 or older; convert it to an array", given)


@cython.overflowcheck(False)
cdef Py_ssize_t in_bytes(uint64_t stride, uint64_t item) noexcept:
    """It wraps: CuPy 14.2 divides a negative stride by the item's size as if it had no sign."""
    return <Py_ssize_t>(stride * item)


cdef Layout of_capsule(capsule, given, tuple devices):
    """The capsule is left unconsumed, so it frees the tensor when it goes."""
    cdef Layout layout = Layout.__new__(Layout)
    cdef DLTensor *tensor = tensor_in(capsule, given)
    cdef DLManagedTensorVersioned *managed = versioned(capsule)
    cdef int axis
    layout.owner = capsule, given
    # An older capsule cannot say that its array must not change, as those of JAX must not.
    layout.readonly = managed == NULL or managed.flags & (DLPACK_READ_ONLY | DLPACK_COPIED) != 0
    if tensor.device_type not in devices:
        raise on_a_device(given)
    if tensor.code == DLPACK_HANDLE:
        raise of_pointers()
    cdef Py_ssize_t bits = <Py_ssize_t>tensor.bits * tensor.lanes, item = bits // 8
    if bits % 8:
        raise refusal("the items of this {} are not whole bytes; view it as uint8", given)
    layout.begin(tensor.data + tensor.byte_offset, item)
    for axis in reversed(range(tensor.ndim)):
        stride = in_bytes(tensor.strides[axis], item) if tensor.strides else layout.size
        layout.repeat(tensor.shape[axis], stride)
    if layout.size and tensor.data == NULL:
        raise refusal("this {} has no memory of its own; use a copy of it", given)
    return layout
