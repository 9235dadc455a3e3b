"""Latency, rate and bandwidth between two clients: a driver, and a partner that answers it."""
