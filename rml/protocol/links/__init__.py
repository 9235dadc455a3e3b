"""Chunks between two nodes, once and in order, over whichever path works."""
