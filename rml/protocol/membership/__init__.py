"""Which nodes exist: the table, the tree, and the connections that keep both true."""
