"""Where mail waits for its client, and who may use the room there."""
