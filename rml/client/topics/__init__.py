"""Publishing to topics, and subscribing to them."""
