"""What every call needs: the session with the daemon, its state, and operations."""
