"""rml beside its peers, on loopback. Run `make bench`, or `python -m bench --help`."""
