"""One non-blocking core, and the faces that wait on it."""
