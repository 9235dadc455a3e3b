"""Settings that all tests share."""

from hypothesis import settings

# Seeded, and with no deadline: a loaded machine must not fail a test.
settings.register_profile("rml", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("rml")
