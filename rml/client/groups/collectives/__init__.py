"""Collectives: their order and failure, who talks to whom, and what is done with the data."""
