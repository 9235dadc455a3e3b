"""The shared memory and the socket between a client and its daemon."""
