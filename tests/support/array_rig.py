"""Arrays and tensors of every sort that users have."""

import random

import numpy as np

RECORD = np.dtype([("when", ">M8[ms]"), ("at", "<f4", (3,)), ("name", "U2")], align=True)
DTYPES = [
    *[
        "?",
        "u1",
        "<i2",
        ">i4",
        ">u8",
        "f2",
        "f4",
        ">f8",
        "g",
        "c8",
        ">c16",
        "M8[ns]",
        ">m8[25s]",
        "M8[D]",
        "S3",
        ">U2",
        "V5",
    ],
    RECORD,
    np.dtype([("O", "u1"), ("inner", [("x", ">i2"), ("y", "S1")], (2,))]),
    np.dtype({"names": ["b", "a"], "formats": ["u2", "u4"], "offsets": [4, 0], "itemsize": 7}),
    np.dtype([(("a title", "a"), "u1")]),
]
TORCH_DTYPES = [
    "bool",
    "uint8",
    "int16",
    "uint32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1fn_x2",
    "uint4",
]


def noise(shape, dtype="u1", seed=0):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, bytearray(random.Random(seed).randbytes(size)))


def bytes_of(array):
    """In C order, as NumPy sees it, with the padding of records."""
    return np.asarray(array).view(f"V{array.itemsize}").tobytes()


def bytes_of_tensor(tensor):
    """In C order, as torch sees it."""
    import torch

    plain = tensor.detach().resolve_conj().resolve_neg()
    return bytes(plain.unsqueeze(-1).view(torch.uint8).flatten().tolist())


def odd_tensors(torch):
    """All can be filled."""

    def numbers(*shape, dtype=torch.float32):
        return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(1))

    of_each_dtype = {
        name: torch.arange(96, dtype=torch.uint8).remainder(2).view(getattr(torch, name))[::2]
        for name in TORCH_DTYPES
        if hasattr(torch, name)
    }
    return of_each_dtype | {
        "0-d": numbers(),
        "empty": numbers(3, 0),
        "at an offset": numbers(9)[2:],
        "transposed": numbers(3, 5, dtype=torch.bfloat16).T,
        "channels last": numbers(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "needs a gradient": numbers(4).requires_grad_() * 2,
        "parameter": torch.nn.Parameter(numbers(2, 3)),
        "conjugated": numbers(30, 50, dtype=torch.complex64).conj().T,
        "negated": numbers(5, dtype=torch.complex128).conj().imag,
        "negated complex": torch._neg_view(numbers(5, dtype=torch.complex64)),
        "both": torch._neg_view(numbers(5, dtype=torch.complex64).conj()),
    }


class OnlyDLPack:
    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device, 0


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()
