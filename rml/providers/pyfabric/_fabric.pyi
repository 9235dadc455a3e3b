# cffi makes its functions and C values at run time. Only this package touches them, and it gives
# the rest of rml typed wrappers.
from typing import Any

ffi: Any
lib: Any
