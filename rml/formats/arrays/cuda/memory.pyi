from rml.formats.arrays.cuda.driver import Gpu
from rml.formats.arrays.layout import Layout

def through(gpu: Gpu, array: Layout) -> Layout: ...
