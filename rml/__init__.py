"""rml: tagged messages between Python processes, over libfabric."""
