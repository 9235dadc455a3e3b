"""The calls that users make, and how threads and tasks wait for them."""
