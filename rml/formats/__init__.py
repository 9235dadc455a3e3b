"""What clients and daemons must agree on, apart from frames. No I/O."""
