"""One engine that never waits, and the faces that wait on it."""
