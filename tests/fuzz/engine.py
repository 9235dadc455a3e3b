"""Runs one target under libFuzzer, with the sanitized extension in place of the usual one."""

import importlib.util
import logging
import sys

import atheris

library, target, *flags = sys.argv[1:]
spec = importlib.util.spec_from_file_location("rml.ipc._native", library)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
logging.disable(logging.WARNING)  # the targets look at errors

# Membership only sets the stage, and would cost most of the time.
with atheris.instrument_imports(
    include=["rml.protocol", "rml.fragment", "rml.formats"], exclude=["rml.protocol.membership"]
):
    fuzz = importlib.import_module(f"tests.fuzz.{target}").fuzz

atheris.Setup([sys.argv[0], *flags], fuzz)
atheris.Fuzz()
