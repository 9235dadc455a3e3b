"""An array in CUDA memory that is no torch tensor, as NumPy would describe it."""

import importlib
from typing import Any

from rml.formats.arrays import exporters


class CudaArray:
    def __init__(self, given: Any) -> None:
        self._numpy = importlib.import_module("numpy")
        self._given = given
        name, self.shape = exporters.items_of(given)
        try:
            self.dtype = self._numpy.dtype(name)
        except TypeError:
            raise TypeError(
                f"this {type(given).__name__} holds {name}, which NumPy lacks; "
                "convert it, or use torch.from_dlpack"
            ) from None

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._given.__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self._given.__dlpack_device__()

    def astype(self, dtype: Any) -> Any:
        """On the host."""
        memory = memoryview(bytearray((layout := exporters.layout_of(self._given)).size))
        layout.read_into(memory, 0)
        return self._numpy.ndarray(self.shape, self.dtype, memory).astype(dtype)
