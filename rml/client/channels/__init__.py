"""Channels: messages between two clients, with no daemon between them."""
