"""All the simulators.

python -m tests.simulation [SEED]...     (no seed: the first $RML_SEEDS)
"""

import logging
import sys

from . import membership, services
from .calls import Calls
from .cards import MailOnCards, RegionsOnCards
from .groups import Groups
from .mail import BulkMail, Mail
from .regions import Regions
from .regrouping import Regroups, storm
from .topics import Topics
from .watches import Watches

logging.getLogger("rml").addHandler(logging.NullHandler())
chosen = [int(seed) for seed in sys.argv[1:]] or membership.seeds()
scenarios = Mail, Regions, Watches, Groups, Regroups, Calls, services.Offers, Topics
for scenario in (*scenarios, BulkMail, MailOnCards, RegionsOnCards):
    for seed in chosen:
        scenario(seed).play()
    print(f"{scenario.__name__}: {len(chosen)} seeds passed")
for seed in chosen:
    storm(seed)
    services.storm(seed)
print(f"Storms on regrouping and services: {len(chosen)} seeds passed")
for seed in chosen:
    membership.simulate(seed)
print(f"Membership: {len(chosen)} seeds passed")
