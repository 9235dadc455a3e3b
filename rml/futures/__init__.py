"""A `concurrent.futures.Executor` whose workers are rml clients, on this machine or on any node."""

try:
    import cloudpickle  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        "rml.futures needs cloudpickle: install the extra, with pip install 'rml-ofi[futures]'",
        name="cloudpickle",
    ) from None

from rml.futures.executor import Executor

__all__ = ["Executor"]
