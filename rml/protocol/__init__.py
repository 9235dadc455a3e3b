"""Protocol logic: it is handed bytes and the time, and does no I/O."""
