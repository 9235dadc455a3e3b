"""Puts, gets and atomics, between the node that starts them and the region's owner."""
