"""Messages from and to files. Files are mapped, so their size does not matter to memory."""
