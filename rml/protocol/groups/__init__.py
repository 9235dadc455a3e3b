"""Forming groups, and telling their members when one has gone."""
