"""Clients, as their daemon sees them."""
