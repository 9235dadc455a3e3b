"""Sending, receiving and watching."""
