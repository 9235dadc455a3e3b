"""The formats of frames and records. No I/O."""
