"""The rml-cli command."""
