"""This folder goes on the PYTHONPATH of a job's copies: see rml/launch/environment.py."""
