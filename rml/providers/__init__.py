"""Everything between the daemon and libfabric: discovery, quirks, endpoints and their buffers."""
