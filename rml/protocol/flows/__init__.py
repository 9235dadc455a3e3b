"""The mail from one address to one mailbox: its two ends, and what they tell each other."""
