"""Runs one target under libFuzzer."""

import importlib
import logging
import sys

import atheris

target, *flags = sys.argv[1:]
logging.disable(logging.WARNING)  # the targets look at errors

# Membership only sets the stage, and would cost most of the time.
with atheris.instrument_imports(
    include=["rml.protocol", "rml.fragment", "rml.formats"], exclude=["rml.protocol.membership"]
):
    importlib.import_module("tests.fuzz.sanitized")
    fuzz = importlib.import_module(f"tests.fuzz.{target}").fuzz

atheris.Setup([sys.argv[0], *flags], fuzz)
atheris.Fuzz()
