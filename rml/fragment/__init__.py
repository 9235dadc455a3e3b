"""Frames: their format and seal, their numbering, and how senders share them. No I/O."""
