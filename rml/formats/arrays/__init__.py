"""Arrays and tensors: where their bytes lie, and how one is described to a peer."""
