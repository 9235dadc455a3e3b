"""What every call needs: the connection to the daemon, and operations."""
