"""The daemon: everything that does I/O around the protocol."""
