"""Calls from one client to another, and their answers."""
