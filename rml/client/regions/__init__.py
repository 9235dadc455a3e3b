"""Exposing memory, and reaching that of others."""
