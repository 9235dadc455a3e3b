"""The commands that move messages."""
