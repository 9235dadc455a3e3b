"""Both simulators.

python -m tests.simulation [SEED]...     (no seed: the first $RML_SEEDS)
"""

import logging
import sys

from . import mail, membership

logging.getLogger("rml").addHandler(logging.NullHandler())
chosen = [int(seed) for seed in sys.argv[1:]] or membership.seeds()
for simulator in (mail, membership):
    for seed in chosen:
        simulator.simulate(seed)
    print(f"{simulator.__name__}: {len(chosen)} seeds passed")
