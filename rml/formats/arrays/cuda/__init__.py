"""Copying to and from an NVIDIA GPU. Nothing imports this before a buffer in its memory appears."""
