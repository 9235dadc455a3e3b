"""Stands before mpi4py in a copy of `rml-cli run`, where MPI would see a world of one.

It may run in a Python that has no rml.
"""

import importlib
import os
import sys

# A copy has these only from a launcher of its own, or if its user has set the last.
_MEANT = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "MPI4PY_RC_INITIALIZE")


class _Refusal:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "mpi4py.MPI" and not any(variable in os.environ for variable in _MEANT):
            # No ImportError, after which many programs go on as if they were alone.
            raise RuntimeError(
                "under rml-cli run, MPI would give each copy a world of one: start this program "
                "with mpiexec and call rml.mpi.connect(comm), or set MPI4PY_RC_INITIALIZE=1 if "
                "that is what you want"
            )


if __name__ == "mpi4py":
    _path = sys.path[:]
    sys.path[:] = [each for each in _path if each != os.path.dirname(__file__)]
    sys.meta_path.insert(0, _Refusal())
    del sys.modules[__name__]
    try:
        importlib.import_module("mpi4py")  # the importer gets whatever is then in sys.modules
    finally:
        sys.path[:] = _path
